"""Lists the runs of a spec, and determines which are cached in the output directory and which are pending."""

import functools
from typing import Any

import attrs

from hdsr_core import registry
from hdsr_core.sweeps import validation
from hdsr_core.sweeps.fingerprints import SourceFingerprint, compute_digest
from hdsr_core.sweeps.job import Job
from hdsr_core.sweeps.output_directory import OutputDirectory
from hdsr_core.sweeps.sources import DataSource
from hdsr_core.sweeps.spec import Cell, Spec
from hdsr_core.sweeps.stored_keys import RunRecord


@attrs.frozen(eq=False)
class PlannedRun:
    """A cell with a seed. A cached run has a `record`; a pending run has a `job` if there is an output directory."""

    cell: Cell
    seed: int
    name: str
    record: RunRecord | None = None
    job: Job | None = None


class Planner:
    """Plans the runs of `spec` against the cache in `output_directory`.

    Only pending cells are built and thereby validated. Cached cells passed validation with the same source code, so a
    fully cached sweep does not import torch.
    """

    def __init__(self, spec: Spec, output_directory: OutputDirectory | None) -> None:
        self._spec = spec
        self._output_directory = output_directory
        self._source_fingerprint = SourceFingerprint()
        self._stored_run_names = output_directory.list_runs() if output_directory else {}
        self._data_fingerprints: dict[str, Any] = {}
        self._validated_data_keys: set[str] = set()
        self._list_components = functools.cache(functools.partial(validation.list_cell_components, spec.document))

    def plan_runs(self) -> list[PlannedRun]:
        """Return a run for each cell and seed. Raise `HDSRError` if the settings of a pending run are invalid."""
        validation.check_scoring(self._spec)
        return [self._plan_run(cell, seed) for cell in self._spec.cells for seed in self._spec.seeds]

    def _plan_run(self, cell: Cell, seed: int) -> PlannedRun:
        spec = self._spec
        data_key = compute_digest(cell.settings.get("data"))
        if data_key not in self._data_fingerprints:
            self._data_fingerprints[data_key] = validation.apply_to_source(
                spec.document, cell, DataSource.compute_fingerprint
            )
        data_fingerprint = self._data_fingerprints[data_key]
        settings = {key: value for key, value in cell.settings.items() if key != "data"}
        scoring = ["one_step" in spec.score_names, spec.score_names != ["one_step"], spec.evaluate_options]
        config_digest = compute_digest([settings, data_fingerprint, seed, scoring, spec.device])
        if cached_run := self._find_cached_run(cell, seed, config_digest):
            return cached_run

        component_names = self._list_components(cell)
        if data_key not in self._validated_data_keys and "simulate" in cell.settings["data"]:
            validation.apply_to_source(spec.document, cell, DataSource.validate_options)
            self._validated_data_keys.add(data_key)
        run_name = self._make_run_name(config_digest, component_names)
        if self._output_directory is None:
            return PlannedRun(cell, seed, run_name)

        entries = [registry.match_entries(kind, name)[0] for kind, name in component_names.items()]
        job = Job(
            run_name=run_name,
            output_directory=self._output_directory,
            settings=settings,
            source=DataSource.from_document(spec.document, cell.settings["data"]),
            data_fingerprint=data_fingerprint,
            seed=seed,
            device=spec.device,
            score_names=spec.score_names,
            evaluate_options=spec.evaluate_options,
            component_names=component_names,
            local_components=_list_local_components(entries),
            versions=self._source_fingerprint.versions | {entry.distribution: entry.version for entry in entries},
        )
        return PlannedRun(cell, seed, run_name, job=job)

    def _make_run_name(self, config_digest: str, component_names: dict[str, str]) -> str:
        return f"{config_digest}-{self._source_fingerprint.compute_digest(component_names)}"

    def _find_cached_run(self, cell: Cell, seed: int, config_digest: str) -> PlannedRun | None:
        """Return a completed run with `config_digest`, if the core and the components in its record are unchanged."""
        if self._output_directory is None:
            return None
        for run_name in self._stored_run_names.get(config_digest, []):
            record = self._output_directory.read_completed_record(run_name)
            if record and run_name == self._make_run_name(config_digest, record["parts"]):
                return PlannedRun(cell, seed, run_name, record)
        return None


def _list_local_components(used_entries: list[registry.Entry]) -> list[tuple[str, type]]:
    """Return the name and class of each locally registered component that is in `used_entries` or is a reader."""
    return [
        (entry.name, registry.resolve_name(entry.kind, entry.name))
        for entry in registry.list_entries()
        if entry.distribution == registry.LOCAL_DISTRIBUTION and (entry in used_entries or entry.kind == "reader")
    ]
