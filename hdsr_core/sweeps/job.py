"""Fits, scores and saves one cell with one seed, in a worker process or a SLURM task."""

import math
import re
import time
import traceback
from collections.abc import Callable
from typing import Any

import attrs

from hdsr_core import registry
from hdsr_core.errors import HDSRError
from hdsr_core.metrics.scores import summarise_scores
from hdsr_core.sweeps.fingerprints import compute_digest
from hdsr_core.sweeps.output_directory import OutputDirectory
from hdsr_core.sweeps.sources import DataSource, DataSplit
from hdsr_core.sweeps.stored_keys import FailureStatus, RunRecord

_data_cache: dict[str, DataSplit] = {}
"""The data that this process loaded last. Consecutive jobs usually share them."""


@attrs.frozen(kw_only=True, eq=False)
class Job:
    """The inputs of one run, which are pickled for the process that executes it.

    Attributes:
        run_name: The name of the run in `output_directory`.
        settings: The arguments of `build`.
        data_fingerprint: The result of `source.compute_fingerprint()` at the start of the sweep.
        evaluate_options: The keyword arguments of `Estimator.evaluate`.
        component_names: The qualified name of each component, by kind.
        local_components: The name and class of each component that was passed to `register`.
    """

    run_name: str
    output_directory: OutputDirectory
    settings: dict[str, Any]
    source: DataSource
    data_fingerprint: Any
    seed: int
    device: str
    score_names: list[str]
    evaluate_options: dict[str, Any]
    component_names: dict[str, str]
    local_components: list[tuple[str, type]]
    versions: dict[str, str]

    def run(self, thread_count: int | None, is_interrupted: Callable[[], bool] = lambda: False) -> None:
        """Execute the run and write its record, whether it succeeds or raises.

        Args:
            thread_count: The maximum number of CPU threads, or None for all available cores.
            is_interrupted: Returns True once the scheduler is stopping the run. An exception is then not a failure
                of the run, and propagates without a record.
        """
        try:
            results = self._fit_and_score(thread_count)
        except (Exception, SystemExit) as error:
            if is_interrupted():
                raise
            if isinstance(error, HDSRError):
                self.record_failure("failed", re.sub(r"\s+", " ", error.format_message()).strip())
            else:
                self.record_failure("failed", f"{type(error).__name__}: {error}", traceback.format_exc())
        else:
            self.output_directory.write_record(self.run_name, {"status": "ok", **self._get_provenance(), **results})
            self.output_directory.get_checkpoint_path(self.run_name).unlink(missing_ok=True)

    def record_failure(self, status: FailureStatus, reason: str, traceback_text: str | None = None) -> None:
        """Write the record of a run that did not complete."""
        record: RunRecord = {"status": status, "reason": reason, **self._get_provenance()}
        if traceback_text is not None:
            record["traceback"] = traceback_text
        self.output_directory.write_record(self.run_name, record)

    def _get_provenance(self) -> RunRecord:
        return {
            "asked": self.settings,
            "data": self.source.options,
            "seed": self.seed,
            "device": self.device,
            "parts": self.component_names,
            "versions": self.versions,
        }

    def _fit_and_score(self, thread_count: int | None) -> RunRecord:
        """Fit the model, save it, and return the record entries of a successful run."""
        from hdsr_core.estimator import build

        for name, cls in self.local_components:
            registry.register(name, cls)
        data = self._load_data()
        checkpoint_path = self.output_directory.get_checkpoint_path(self.run_name)
        is_resumed = checkpoint_path.exists()
        start_time = time.perf_counter()
        model = build(**self.settings).fit(
            data.train,
            seed=self.seed,
            device=self.device,
            threads=thread_count,
            checkpoint=checkpoint_path,
            progress=False,
            check="one_step" in self.score_names,
        )
        elapsed_seconds = time.perf_counter() - start_time
        model.save(self.output_directory.get_model_path(self.run_name))
        cohort_scores, subject_columns = self._compute_scores(model, data)
        return {
            "scores": cohort_scores,
            "subjects": subject_columns,
            "parameters": model.parameter_counts,
            "seconds": round(elapsed_seconds, 3),
            "resumed": is_resumed,
            "settings": model.settings,
        }

    def _load_data(self) -> DataSplit:
        cache_key = compute_digest([self.data_fingerprint, self.seed])
        if cache_key not in _data_cache:
            _data_cache.clear()
            _data_cache[cache_key] = self.source.load_split(self.seed, self.data_fingerprint)
        return _data_cache[cache_key]

    def _compute_scores(self, model: Any, data: DataSplit) -> tuple[dict[str, float], dict[str, list[Any]]]:
        """Return the cohort-level scores, and the columns of the per-subject scores."""
        cohort_scores: dict[str, float] = {}
        subject_columns = {}
        if {"d_stsp", "d_h"} & set(self.score_names):
            frame = model.evaluate(data.test, second=data.second, seed=self.seed, **self.evaluate_options)
            cohort_scores = summarise_scores(frame)
            subject_columns = {"subject": list(frame.index), **frame.to_dict("list")}
        if "one_step" in self.score_names:
            cohort_scores["one_step"] = model.check.error if model.check else math.nan
            cohort_scores["linear_one_step"] = model.check.baseline_error if model.check else math.nan
        return cohort_scores, subject_columns
