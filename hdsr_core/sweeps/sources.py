"""Reads or simulates the training and test data of a cell."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import MONTHLY_CLOCKS
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.options import READ_OPTION_NAMES
from hdsr_core.sweeps.document import Document
from hdsr_core.utils.formatting import suggest_name

DEFAULT_HOLDOUT_FRACTION = 0.2


@attrs.frozen(eq=False)
class DataSplit:
    """Training and test data. `second` is another true trajectory of each subject, whose score is the floor."""

    train: Cohort
    test: Cohort
    second: Cohort | None = None


@attrs.frozen(eq=False)
class DataSource:
    """One `data` entry of a spec, with everything that another process needs to load it.

    Attributes:
        options: The entry without its "name".
        base_directory: The directory against which relative paths are resolved.
        cohorts: The in-memory data that `options` refers to, by placeholder string.
    """

    options: dict[str, Any]
    base_directory: Path
    cohorts: Mapping[str, Cohort]

    @classmethod
    def from_document(cls, document: Document, entry: Mapping[str, Any]) -> DataSource:
        """Return the source for the `data` entry `entry` of `document`."""
        options = {key: value for key, value in entry.items() if key != "name"}
        cohorts = {name: cohort for name, cohort in document.cohorts.items() if name in options.values()}
        return cls(options, document.base_directory, cohorts)

    def compute_fingerprint(self) -> Any:
        """Return a JSON value that, with the seed, determines the data. It hashes a file's content, not its name."""
        if "simulate" in self.options:
            return self.options
        return _compute_split_digests(self._read_split())

    def load_split(self, seed: int, expected_fingerprint: Any = None) -> DataSplit:
        """Return the data for `seed`. Raise `DataError` if files no longer match `expected_fingerprint`."""
        if "simulate" in self.options:
            simulation = self._create_simulation(seed)
            return DataSplit(simulation.train, simulation.test, simulation.second)
        split = self._read_split()
        if expected_fingerprint is not None and expected_fingerprint != _compute_split_digests(split):
            raise DataError("The data changed during the sweep.", fix="rerun the sweep.")
        return split

    def validate_options(self) -> None:
        """Raise the errors that `load_split` would, without simulating the long test series."""
        if "simulate" in self.options:
            self._create_simulation(0)
        else:
            self._read_split()

    def _create_simulation(self, seed: int) -> Any:
        from hdsr_core.simulation.simulator import simulate

        self._reject_unknown_options(["simulate", *list(inspect.signature(simulate).parameters)[1:]])
        options = {"seed": seed, **self.options}
        return simulate(options.pop("simulate"), **options)

    def _read_split(self) -> DataSplit:
        self._reject_unknown_options(["simulate", "path", "test", "holdout", "reader", *READ_OPTION_NAMES])
        if "path" not in self.options:
            fix = "add `data: {path: FILE}` or `data: {simulate: NAME}`."
            raise OptionError("The spec specifies no data.", fix=fix)
        if "test" not in self.options:
            fraction = self.options.get("holdout", DEFAULT_HOLDOUT_FRACTION)
            if type(fraction) is not float or not 0 < fraction < 1:
                raise OptionError(f"holdout is {fraction!r}.", fix="use a fraction between 0 and 1, such as 0.2.")
            return DataSplit(*self._read_cohort("path").split(fraction))
        if "holdout" in self.options:
            raise OptionError("`holdout` has no effect if `test` is set.", fix="remove one of them.")
        train = self._read_cohort("path")
        test = self._read_cohort("test", None if train.schema.clock in MONTHLY_CLOCKS else train.schema.sampling)
        if unknown_subjects := [name for name in test.subjects if name not in train]:
            fix = "use the same subjects in both files."
            raise DataError(f"The subject {unknown_subjects[0]!r} of 'test' is not in the training data.", fix=fix)
        return DataSplit(train, test.match(train.channels, train.input_names))

    def _read_cohort(self, option_name: str, sampling: str | None = None) -> Cohort:
        """Return the cohort that `options[option_name]` refers to, where `option_name` is "path" or "test".

        `sampling` applies to a file unless the options set it.
        """
        from hdsr_core.ingestion.read import read

        path = self.options[option_name]
        read_options = {key: value for key, value in self.options.items() if key not in ("path", "test", "holdout")}
        if not isinstance(path, str):
            raise OptionError(f"{option_name} is {path!r}.", fix="use the path of a file.")
        if path in self.cohorts:
            if read_options:
                cause = f"The option {next(iter(read_options))!r} applies only to files."
                raise OptionError(cause, fix="pass the result of `read`.")
            return self.cohorts[path]
        labels = read_options.get("labels")
        if isinstance(labels, str) and (self.base_directory / labels).is_file():
            read_options["labels"] = self.base_directory / labels
        return read(self.base_directory / Path(path).expanduser(), **{"sampling": sampling, **read_options})

    def _reject_unknown_options(self, valid_names: list[str]) -> None:
        for name in self.options:
            if name not in valid_names:
                raise OptionError(f"Unknown option {name!r} for these data.", fix=suggest_name(name, valid_names))


def _compute_split_digests(split: DataSplit) -> list[str]:
    return [split.train.digest(), split.test.digest()]
