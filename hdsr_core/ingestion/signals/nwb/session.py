"""Selection of the data in an NWB file, and their alignment with its trials and stimuli."""

import math
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import EVENT, HELD
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import find_name, format_flag
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import select_channels
from hdsr_core.ingestion.signals.bad_channels import drop_empty_channels
from hdsr_core.ingestion.signals.nwb.binning import (
    EDGE_TOLERANCE,
    aggregate_bins,
    compute_bin_starts,
    count_spikes,
    find_covered_bins,
)
from hdsr_core.ingestion.signals.nwb.series import (
    DatasetLoader,
    find_segments,
    have_equal_times,
    iterate_signals,
    list_column_names,
    load_times,
    load_values,
)
from hdsr_core.ingestion.signals.nwb.sweeps import build_cohort_from_sweeps, is_sweep
from hdsr_core.ingestion.signals.recording import Segments, build_recording_cohort, get_declared_kinds
from hdsr_core.utils.formatting import format_count, format_names

UNITS = "units"  # The `variable` that selects the spike times.
_KINDS_BY_CONTINUITY = {"instantaneous": EVENT, "step": HELD, "continuous": HELD}


class NwbSession:
    """An open `NWBFile` with the user's options."""

    def __init__(self, nwb: Any, load_dataset: DatasetLoader, path: Path, options: ReadOptions) -> None:
        self.nwb = nwb
        self.load_dataset = load_dataset
        self.path = path
        self.options = options
        self.notes: list[str] = []
        self.recorded = dict(iterate_signals([*nwb.acquisition.values(), *nwb.processing.values()]))
        self.stimuli = {path: series for path, series in iterate_signals(nwb.stimulus.values()) if not is_sweep(series)}

    def build_cohort(self) -> Cohort:
        """Return the cohort of the data that `options.variable` names, or of the only data in the file."""
        sources = self._list_sources()
        name = self._select_source(sources)
        self.notes.append(f"Read {name!r}.")
        if others := [other for other in sources if other != name and not name.startswith(f"{other}/")]:
            self.notes.append(f"Left out {format_names(others)}.")
        series = sources[name] if name in sources else [self.recorded[name]]
        if series and is_sweep(series[0]):
            return build_cohort_from_sweeps(self.nwb, series, self.load_dataset, self.path.stem, self.options)
        values, channels, segments = self._load_series(series) if series else self._bin_spikes()
        if self.nwb.invalid_times is not None:
            is_invalid = find_covered_bins(self._load_intervals(self.nwb.invalid_times), segments, entirely=False)
            values[is_invalid] = np.nan
            self.notes.append(f"Treated {format_count(int(is_invalid.sum()), 'sample')} in 'invalid_times' as missing.")
        stimuli = self._select_inputs()
        kinds = self._resolve_input_kinds(stimuli)
        inputs = [self._resample_input(entry, kinds[list_column_names(entry)[0]], segments) for entry in stimuli]
        cohort = build_recording_cohort(
            self.path.stem,
            values,
            channels,
            segments,
            attrs.evolve(self.options, input_kind=kinds),
            inputs=np.hstack(inputs) if inputs else None,
            input_names=list(kinds),
            units={name: entry.unit for entry in series + stimuli for name in list_column_names(entry)},
            notes=self.notes,
        )
        return drop_empty_channels(select_channels(cohort, self.options.channels), self.options)

    def _list_sources(self) -> dict[str, list[Any]]:
        """Return the series that can be read together, by name. The spike times are `UNITS`, without series.

        Sweeps are grouped by type and electrode. Other series are grouped if they share a container and their times.
        """
        has_spikes = self.nwb.units is not None and "spike_times" in self.nwb.units.colnames
        sources: dict[str, list[Any]] = {UNITS: []} if has_spikes else {}
        electrodes = {series.electrode.name for series in self.recorded.values() if is_sweep(series)}
        containers: dict[str, dict[str, Any]] = {}
        for path, series in self.recorded.items():
            if is_sweep(series):
                prefix = f"{series.electrode.name}/" if len(electrodes) > 1 else ""
                sources.setdefault(prefix + series.neurodata_type, []).append(series)
            elif not any(name in (path, series.name) for name in self.options.inputs or ()):
                containers.setdefault(path.rpartition("/")[0] or "acquisition", {})[path] = series
        for container, members in containers.items():
            first, *others = members.values()
            if others and all(
                other.data.ndim == first.data.ndim == 1 and have_equal_times(first, other, self.load_dataset)
                for other in others
            ):
                sources[container] = list(members.values())
            else:
                sources |= {path: [series] for path, series in members.items()}
        return sources

    def _select_source(self, sources: dict[str, list[Any]]) -> str:
        """Return a key of `sources`, or the path of a single series."""
        if not sources:
            raise DataError("The file contains neither spike times nor a time series of numbers.")
        if self.options.variable is not None:
            return _find_path(self.options.variable, list(dict.fromkeys([*sources, *self.recorded])))
        candidates = [
            name
            for name, series in sources.items()
            if set(self.options.channels or ()) <= {column for entry in series for column in list_column_names(entry)}
        ]
        if self.options.channels and len(candidates) == 1:
            return candidates[0]
        if len(sources) == 1 or (UNITS in sources and self.options.dt is not None):
            return next(iter(sources))
        fix = f"add {format_flag('variable', [next(name for name in sources if name != UNITS)])} or another"
        raise DataError(
            f"More than one variable may be the data: {format_names(sources)}.",
            fix=fix + (", or --dt with a bin width in seconds to count the spikes." if UNITS in sources else "."),
        )

    def _bin_spikes(self) -> tuple[NDArray[Any], list[str], Segments]:
        """Return the spike counts, (samples, units), their names and the bins. An unobserved bin is NaN."""
        dt = self.options.dt
        if dt is None:
            raise DataError("Spike times need a bin width.", fix="add --dt in seconds, such as --dt 0.02.")
        units = self.nwb.units
        spike_times = self._load_ragged_column(units["spike_times"])
        observed = self._load_ragged_column(units["obs_intervals"]) if "obs_intervals" in units.colnames else []
        if not any(map(len, spike_times)):
            raise DataError("The data are empty: no unit has a spike.")
        segments = self._cut_trials(dt, len(spike_times), "trials" if self.nwb.trials is not None else None)
        if segments is None:
            times = [entry for entry in observed if len(entry)] or [entry for entry in spike_times if len(entry)]
            start = min(map(np.nanmin, times))
            start = start if observed else min(start, 0.0)
            bin_count = (max(map(np.nanmax, times)) - start) / dt + EDGE_TOLERANCE + (0 if observed else 1)
            self._check_grid_size(bin_count, len(spike_times))
            segments = Segments(dt=dt, lengths=math.floor(bin_count), starts=start)
        counts = count_spikes(spike_times, segments)
        for unit_counts, intervals in zip(counts.T, observed, strict=False):
            unit_counts[~find_covered_bins(intervals.reshape(-1, 2), segments, entirely=True)] = np.nan
        self.notes.append(f"Counted spikes in bins of {dt:g} s.")
        return counts, [f"unit_{number}" for number in self.load_dataset(units.id.data)], segments

    def _load_series(self, series: list[Any]) -> tuple[NDArray[Any], list[str], Segments]:
        """Return the values of simultaneous `series`, their names and the time axis. `dt` averages them in bins."""
        arrays = [load_values(entry, self.load_dataset) for entry in series]
        values = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
        names = [name for entry in series for name in list_column_names(entry)]
        segments = find_segments(series[0], self.load_dataset)
        dt = self.options.dt or (segments.dt if segments else None)
        if dt is None:
            cause = f"The timestamps of {series[0].name!r} are not evenly spaced."
            raise DataError(cause, fix="add --dt in seconds to average the samples in bins.")
        trials = self._cut_trials(dt, len(names), None)
        if segments and trials is None and math.isclose(dt, segments.dt):
            return values, names, segments
        times = load_times(series[0], self.load_dataset)
        if trials is None:
            bin_count = (times[-1] - times[0]) / dt + EDGE_TOLERANCE + 1
            self._check_grid_size(bin_count, len(names))
            trials = Segments(dt=dt, lengths=math.floor(bin_count), starts=times[0])
        if self.options.dt:
            self.notes.append(f"Averaged the samples in bins of {dt:g} s.")
        return aggregate_bins(times, values, trials, total=False), names, trials

    def _cut_trials(self, dt: float, column_count: int, default_table: str | None) -> Segments | None:
        """Return the whole bins of each row of the intervals table that `options.trial` names, or None without one."""
        tables = dict(self.nwb.intervals)
        name = default_table if self.options.trial is None else next(iter(self.options.trial), None)
        if name is None:
            return None
        name = find_name(name, tables, "table of intervals")
        starts, stops = self._load_intervals(tables[name]).T
        bin_counts = np.floor((stops - starts) / dt + EDGE_TOLERANCE)
        is_kept = bin_counts >= 1
        if not is_kept.any():
            raise DataError(f"No row of {name!r} is as long as dt, {dt:g} s.", fix="reduce --dt, or add --trial none.")
        self._check_grid_size(bin_counts[is_kept].sum(), column_count)
        self.notes.append(f"Cut {format_count(is_kept.sum(), 'trial')} by the table {name!r}.")
        if not is_kept.all():
            self.notes.append(f"Left out {format_count((~is_kept).sum(), 'trial')} without a whole bin.")
        trials = self.load_dataset(tables[name].id.data)[is_kept]
        return Segments(dt=dt, lengths=bin_counts[is_kept], starts=starts[is_kept], trials=trials.tolist())

    def _select_inputs(self) -> list[Any]:
        """Return the series that `options.inputs` names, directly or by a column; by default, all stimuli."""
        if self.options.inputs is None:
            return list(self.stimuli.values())
        available = self.recorded | self.stimuli
        by_column = {column: path for path, series in available.items() for column in list_column_names(series)}
        paths = [by_column.get(name) or _find_path(name, list(available)) for name in self.options.inputs]
        return [available[path] for path in dict.fromkeys(paths)]

    def _resolve_input_kinds(self, stimuli: list[Any]) -> dict[str, str]:
        """Return the kind of each input column: as the user or the file declares it, or held if evenly sampled."""
        declared = get_declared_kinds([name for series in stimuli for name in list_column_names(series)], self.options)
        kinds: dict[str, str] = {}
        for series in stimuli:
            names = list_column_names(series)
            kind = declared.get(names[0]) or _KINDS_BY_CONTINUITY.get(series.continuity)
            if kind is None and find_segments(series, self.load_dataset) is None:
                raise DataError(
                    f"The input {series.name!r} has uneven timestamps. It may be an event or be held.",
                    fix="add --input-kind event if it is 0 between its values, --input-kind held if it keeps its "
                    "last value, or --inputs none.",
                )
            kinds |= dict.fromkeys(names, kind or HELD)
        return kinds

    def _resample_input(self, series: Any, kind: str, segments: Segments) -> NDArray[Any]:
        """Return `series` in the bins of `segments`, (samples, columns). It is 0 before its first sample.

        Events are summed. A held input is averaged, and keeps its last value in a bin without a sample, except that
        a series with a rate is 0 after its end.
        """
        times = load_times(series, self.load_dataset)
        values = load_values(series, self.load_dataset)
        binned = aggregate_bins(times, values, segments, total=kind == EVENT)
        bin_starts = compute_bin_starts(segments) + EDGE_TOLERANCE * segments.dt
        previous_rows = times.searchsorted(bin_starts) - 1
        end_time = np.inf if series.timestamps is not None else times[-1] + 1 / series.rate
        is_active = (previous_rows >= 0) & (bin_starts < end_time)
        return np.where(np.isnan(binned), np.where(is_active[:, None], values[previous_rows], 0), binned)

    def _load_intervals(self, table: Any) -> NDArray[np.float64]:
        """Return the start and stop time of each row of `table`, (rows, 2)."""
        return np.column_stack([self.load_dataset(table[name].data) for name in ("start_time", "stop_time")])

    def _load_ragged_column(self, index: Any) -> list[NDArray[Any]]:
        return np.split(self.load_dataset(index.target.data), self.load_dataset(index.data)[:-1].astype(np.int64))

    def _check_grid_size(self, bin_count: float, column_count: int) -> None:
        check_expansion_ratio(4.0 * bin_count * column_count, self.path.stat().st_size, "The bins", "increase --dt.")


def _find_path(name: str, paths: list[str]) -> str:
    """Return the only one of `paths` that is `name`, ends in it, or lies in the container `name`."""
    name = name.strip("/").removeprefix("acquisition/").removeprefix("processing/")
    if name in paths:
        return name
    matches = [path for path in paths if f"/{path}".endswith(f"/{name}")]
    matches = matches or [path for path in paths if f"/{name}/" in f"/{path}"]
    return matches[0] if len(matches) == 1 else find_name(name, paths, "variable")
