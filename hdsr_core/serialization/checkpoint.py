"""Checkpoints, from which a fit resumes to exactly the model of an uninterrupted fit."""

import hashlib
import time
from pathlib import Path
from typing import Any

import attrs

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError, StorageError
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import FitConfig, FitPlan
from hdsr_core.modeling.fitted_model import FittedModel, HoldoutResult
from hdsr_core.modeling.hierarchical_model import add_prefix, select_by_prefix
from hdsr_core.options.conversion import structure_options, unstructure_options
from hdsr_core.serialization import container, format_v1, format_v2
from hdsr_core.serialization.format_v1 import CheckpointHeader, CheckpointIdentity, decode_fields, encode_fields
from hdsr_core.serialization.model_file import decode_holdout_result, encode_holdout_result
from hdsr_core.serialization.validation.checkpoint import validate_checkpoint
from hdsr_core.training.solver_loop import SolverState
from hdsr_core.training.state import FitState

MIN_WRITE_INTERVAL_SECONDS = 2.0
"""The minimum time between two writes. It affects only how much work is lost when the process is killed."""


@attrs.frozen(kw_only=True, eq=False)
class FitProgress:
    """The content of a checkpoint: the result of hyperparameter selection, and the training state after a round."""

    plan: FitPlan
    holdout: HoldoutResult | None
    state: FitState | SolverState


@attrs.define
class Checkpoint:
    """The checkpoint file of one fit.

    Attributes:
        path: The file. With None, nothing is read or written.
        config: The requested configuration.
        identity: What a stored checkpoint must agree in: the data's digest, the seed, `check` and the settings.
        device_types: "cpu" or "cuda" for each device that training has run on, in order. `read_progress` restores it.
    """

    path: Path | None
    config: FitConfig
    identity: dict[str, Any]
    device_types: list[str] = attrs.field(factory=list)
    _pending_progress: FitProgress | None = None
    _last_write_time: float = -MIN_WRITE_INTERVAL_SECONDS

    @classmethod
    def for_fit(
        cls,
        path: Path | None,
        cohort: Cohort,
        config: FitConfig,
        seed: int,
        *,
        check: bool,
        previous: FittedModel | None = None,
    ) -> Checkpoint:
        """Return the checkpoint at `path` of the fit with these arguments. The file is not accessed.

        Args:
            previous: The model of a warm start, whose settings then replace `config`.
        """
        if previous is not None:
            config = attrs.evolve(previous.model.config, selects_components=False)
        if path is None:
            return cls(path, config, {})
        identity: dict[str, Any] = {
            CheckpointIdentity.DATA_DIGEST: cohort.digest(),
            CheckpointIdentity.SEED: seed,
            CheckpointIdentity.CHECK: check,
            format_v2.SELECTS_COMPONENTS_KEY: config.selects_components,
        }
        if previous is not None:
            # The population's weights of a latent model are its initial ones.
            weights = previous.model.shared if previous.latent_population is None else previous.model.initial
            parameters = b"".join(value.numpy().tobytes() for _, value in sorted(weights.items()))
            identity[format_v2.WARM_START_KEY] = hashlib.sha256(parameters).hexdigest()
        return cls(path, config, identity | config.to_settings())

    def read_progress(self) -> FitProgress | None:
        """Return the stored progress, or None if there is no file. Raise StorageError if it is of another fit."""
        if self.path is None or not self.path.exists():
            return None
        header, arrays = container.read_container(self.path, "checkpoint")
        with container.translate_decoding_errors(self.path, "checkpoint"):
            self._validate_identity(header[CheckpointHeader.IDENTITY])
            config = FitConfig.from_record(header[CheckpointHeader.PLAN_CONFIG])
            plan = FitPlan(
                config=attrs.evolve(config, predicts_noise=header.get(format_v2.SEPARATES_NOISE_KEY) is not True),
                **decode_fields(format_v1.FIT_PLAN, header[CheckpointHeader.PLAN]),
            )
            holdout = decode_holdout_result(header[CheckpointHeader.HOLDOUT_RESULT])
            state = _decode_state(plan, arrays)
            validate_checkpoint(plan, self._get_requested_settings(state), state)
            self.device_types = list(header.get(format_v2.DEVICES_KEY, []))
            if not set(self.device_types) <= {"cpu", "cuda"}:
                raise ValueError("a device type is neither cpu nor cuda")
            return FitProgress(plan=plan, holdout=holdout, state=state)

    def record_device(self, device_type: str) -> None:
        """Record that training continues on a device of `device_type`."""
        if self.device_types[-1:] != [device_type]:
            self.device_types.append(device_type)

    def record_progress(self, plan: FitPlan, holdout: HoldoutResult | None, state: FitState | SolverState) -> None:
        """Copy `state` between two rounds, and write it if `MIN_WRITE_INTERVAL_SECONDS` have passed."""
        if self.path is not None:
            self._pending_progress = FitProgress(plan=plan, holdout=holdout, state=state.copy())
            if time.monotonic() - self._last_write_time >= MIN_WRITE_INTERVAL_SECONDS:
                self.flush()

    def flush(self) -> None:
        """Write the most recently recorded progress, unless it is already written."""
        progress = self._pending_progress
        if self.path is None or progress is None:
            return
        header: dict[str, Any] = {
            CheckpointHeader.IDENTITY: self.identity,
            CheckpointHeader.PLAN_CONFIG: progress.plan.config.to_record(),
            format_v2.SEPARATES_NOISE_KEY: not progress.plan.config.predicts_noise,
            CheckpointHeader.PLAN: encode_fields(format_v1.FIT_PLAN, progress.plan),
            CheckpointHeader.HOLDOUT_RESULT: encode_holdout_result(progress.holdout),
            format_v2.DEVICES_KEY: self.device_types,
        }
        container.write_container(self.path, "checkpoint", header, _encode_state(progress.state))
        self._pending_progress = None
        self._last_write_time = time.monotonic()

    def _get_requested_settings(self, state: FitState | SolverState) -> dict[str, Any]:
        """Return the settings that a stored plan must match, with None for what the search may have changed."""
        if isinstance(state, FitState):
            settings = self.config.to_settings()
            is_reduced = self.config.selects_readout and self.config.reduces_dimension(state.variance.shape[-1])
            return settings | {"obs": None} if is_reduced else settings
        settings = (self.config.to_alternative() if self.config.selects_components else self.config).to_settings()
        return settings | {"preprocess": settings["preprocess"] | {"drop_wild": None}}

    def _validate_identity(self, stored_identity: dict[str, Any]) -> None:
        """Raise StorageError unless `stored_identity` is this fit's. An option that it lacks had its default."""
        option_objects = attrs.asdict(self.config, recurse=False)
        # Format 1 had one estimator, whose checkpoint serves whether or not it is named.
        stored_identity = {format_v2.SELECTS_COMPONENTS_KEY: self.config.selects_components, **stored_identity}
        differing_keys = [
            key
            for key in self.identity | stored_identity
            if _add_default_options(stored_identity.get(key), type(option_objects.get(key))) != self.identity.get(key)
        ]
        if differing_keys:
            raise StorageError(
                f"This checkpoint is of another fit, which differs in: {', '.join(differing_keys)}.",
                where=str(self.path),
                fix="repeat that fit's data and settings, or name another checkpoint, or delete this one.",
            )


def _encode_state(state: FitState | SolverState) -> dict[str, Any]:
    if isinstance(state, FitState):
        return encode_fields(format_v1.FIT_STATE, state)
    return {format_v1.HISTORY_KEY: state.history, **add_prefix(format_v2.SOLVER_PREFIX, state.arrays)}


def _decode_state(plan: FitPlan, arrays: container.NamedArrays) -> FitState | SolverState:
    if isinstance(plan.config.trainer, SolverTrainer):
        return SolverState(
            arrays=select_by_prefix(format_v2.SOLVER_PREFIX, arrays), history=arrays[format_v1.HISTORY_KEY]
        )
    return FitState(**decode_fields(format_v1.FIT_STATE, arrays))


def _add_default_options(stored: Any, options_class: type) -> Any:
    """Return the `stored` options with the default of each option of `options_class` that they lack.

    Return `stored` unchanged if it is a scalar such as the seed, or if it does not fit `options_class`.
    """
    if not isinstance(stored, dict) or not attrs.has(options_class):
        return stored
    options = {key: value for key, value in stored.items() if key != "name"}
    try:
        return stored | unstructure_options(structure_options(options_class, options, "the checkpoint"))
    except OptionError:
        return stored
