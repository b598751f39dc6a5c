"""The files of one training run of the authors' code: `hypers.txt`, and a state dict named model_EPOCH.pt."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import torch
from torch import Tensor

from hdsr_core.errors import DataError, StorageError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.readers.torch_files import load_tensors

FLAGS_FILE_NAME = "hypers.txt"
MAX_FLAGS_CHARACTERS = 2**20
WEIGHT_NAMES = ("A", "W1", "W2", "h1", "h2")

_RUN_PATH_FIX = f"name a run's directory, which holds {FLAGS_FILE_NAME} and model_EPOCH.pt, or such a .pt file in it."


def parse_bool(text: str) -> bool:
    """Return the value of "True" or "False". Raise KeyError for any other text."""
    return {"True": True, "False": False}[text]


@attrs.frozen(kw_only=True, eq=False)
class ReferenceRun:
    """The flags and tensors of one run, which are consistent with each other.

    Attributes:
        path: The file of the state dict.
        flags: The unparsed value of each flag of `hypers.txt`.
        tensors: The state dict, as finite float32 tensors.
    """

    path: Path
    flags: Mapping[str, str]
    tensors: Mapping[str, Tensor]

    @classmethod
    def from_path(cls, source: Path) -> ReferenceRun:
        """Read and validate a run. `source` is a state dict, or a directory whose latest state dict is used."""
        path = max(source.glob("model_*.pt"), key=_parse_epoch, default=source) if source.is_dir() else source
        flags_path = path.with_name(FLAGS_FILE_NAME)
        for required_path, description in ((path, "state dict"), (flags_path, FLAGS_FILE_NAME)):
            if not required_path.is_file():
                raise StorageError(f"There is no {description} at this path.", where=str(source), fix=_RUN_PATH_FIX)
        run = cls(path=path, flags=_read_flags(flags_path), tensors=_read_state_dict(path))
        run._validate_shapes()
        return run

    def parse_flag[Value](self, name: str, parse: Callable[[str], Value]) -> Value:
        """Return the flag `name`, converted by `parse`. Raise StorageError if it is missing or invalid."""
        try:
            return parse(self.flags[name])
        except (KeyError, ValueError) as error:
            status = f"is {self.flags[name][:40]!r}, which is invalid" if name in self.flags else "is missing"
            raise StorageError(
                f"The flag {name} {status}.",
                where=str(self.path.with_name(FLAGS_FILE_NAME)),
                fix="use the unmodified file of the run.",
            ) from error

    def parse_optional_flag[Value](self, name: str, parse: Callable[[str], Value]) -> Value | None:
        """Return `parse_flag`, or None if the flag is missing or "None"."""
        return None if self.flags.get(name, "None") == "None" else self.parse_flag(name, parse)

    @property
    def shares_weights(self) -> bool:
        """Whether subjects' weights are a shared linear projection of their features."""
        return self.parse_flag("hierarchisation_scheme", {"projection": True, "baseline": False}.__getitem__)

    @property
    def epoch_count(self) -> int:
        return _parse_epoch(self.path) or self.parse_flag("num_epochs", int)

    @property
    def subject_count(self) -> int:
        return len(self.tensors["noise_cov"])

    @property
    def weights(self) -> dict[str, Tensor]:
        """Each of `WEIGHT_NAMES`. Its first axis is the features if weights are shared, and otherwise the subjects."""
        return {name: self.tensors[self._weight_prefix + name] for name in WEIGHT_NAMES}

    @property
    def _weight_prefix(self) -> str:
        return "p2" if self.shares_weights else ""

    def _get_expected_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape that the flags imply for each tensor. `noise_cov` determines the number of subjects."""
        channels = self.parse_flag("obs_size", int)
        hidden = self.parse_flag("hidden_size", int)
        latent = self.parse_optional_flag("latent_size", int) or channels
        subject_axis = tuple(self.tensors.get("noise_cov", torch.empty(0)).shape[:1])
        first_axis = (self.parse_flag("num_individual_params", int),) if self.shares_weights else subject_axis
        weight_shapes = [(latent,), (latent, hidden), (hidden, latent), (latent,), (hidden,)]
        shapes = {"noise_cov": (*subject_axis, 1, channels), "obs_matrix": (latent, channels)}
        for name, shape in zip(WEIGHT_NAMES, weight_shapes, strict=True):
            shapes[self._weight_prefix + name] = (*first_axis, *shape)
        if self.shares_weights:
            shapes["p_vector"] = (*subject_axis, *first_axis)
        return shapes

    def _validate_shapes(self) -> None:
        expected_shapes = self._get_expected_shapes()
        for name in [*expected_shapes, *self.tensors]:
            actual = tuple(self.tensors[name].shape) if name in self.tensors else None
            expected = expected_shapes.get(name)
            if actual != expected or not self.tensors[name].numel():
                raise StorageError(
                    f"The state dict has {_describe_tensor(name, actual)}, "
                    f"but {FLAGS_FILE_NAME} implies {_describe_tensor(name, expected)}.",
                    where=str(self.path),
                    fix="take both files from one run of the unmodified code.",
                )


def _describe_tensor(name: str, shape: tuple[int, ...] | None) -> str:
    return f"no {name!r}" if shape is None else f"{name!r} of shape {shape}"


def _parse_epoch(path: Path) -> int:
    """Return the epoch in the name model_EPOCH.pt, or 0 for any other name."""
    match = re.fullmatch(r"model_([0-9]+)", path.stem)
    return int(match[1]) if match else 0


def _read_flags(path: Path) -> dict[str, str]:
    """Return the text of each "name: value" line, by name."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FLAGS_CHARACTERS)
    except OSError as error:
        raise StorageError(f"Cannot read: {error.strerror or error}.", where=str(path)) from error
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    """Return finite float32 tensors by name, without the prefix that `torch.compile` adds."""
    try:
        content: Any = load_tensors(path, "save the model's state_dict() with torch.save.")
        has_only_tensors = isinstance(content, Mapping) and all(isinstance(value, Tensor) for value in content.values())
        if not has_only_tensors or not all(value.is_floating_point() for value in content.values()):
            raise DataError("This is not a state dict.", fix=_RUN_PATH_FIX)
        check_expansion_ratio(4 * sum(value.numel() for value in content.values()), path.stat().st_size, "Its tensors")
        tensors = {str(name).replace("_orig_mod.", ""): value.detach().float() for name, value in content.items()}
        if non_finite := [name for name, value in tensors.items() if not value.isfinite().all()]:
            raise DataError(f"The values of {non_finite[0]!r} are not finite.", fix="name an earlier model_EPOCH.pt.")
    except DataError as error:
        raise StorageError(error.cause, where=str(path), fix=error.fix) from error
    except Exception as error:  # torch raises many exception types for a damaged file
        raise StorageError(f"Cannot read the state dict: {str(error)[:200]}", where=str(path)) from error
    return tensors
