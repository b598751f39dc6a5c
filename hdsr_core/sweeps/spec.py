"""Validates the structure of a spec, and expands it into cells."""

import itertools
import math
from typing import Any

import attrs

from hdsr_core.sweeps.document import Document, KeyPath
from hdsr_core.sweeps.settings import (
    SETTING_GROUPS,
    Leaves,
    apply_overrides,
    flatten_setting,
    make_label,
    merge_leaves,
    unflatten_leaves,
)
from hdsr_core.utils.formatting import suggest_name

MAX_RUN_COUNT = 20_000  # cells times seeds, before `exclude`
MAX_EXCLUDE_PATTERNS = 200
SPEC_KEYS = ("data", "matrix", "fixed", "include", "exclude", "seeds", "scores", "evaluate", "baseline", "device")
SCORE_NAMES = ("d_stsp", "d_h", "one_step")


@attrs.frozen
class AxisValue:
    """One value of one axis, with its label in the tables and the settings that it stands for."""

    axis: str
    label: Any
    leaves: Leaves


Matrix = list[list[AxisValue]]
"""The values of each axis. Their Cartesian product gives the cells."""


@attrs.frozen(eq=False)
class Cell:
    """One combination of settings, which runs once per seed.

    Attributes:
        labels: The label of the cell's value on each axis, by axis name.
        leaves: The flattened settings, with their locations in the spec.
        settings: The nested settings: the arguments of `build`, and "data".
    """

    labels: dict[str, Any]
    leaves: Leaves
    settings: dict[str, Any]

    def matches_value(self, value: AxisValue) -> bool:
        """Return True if the label or the settings match, so `model: lstm` also matches {name: lstm, latent: 16}."""
        return bool(self.labels.get(value.axis) == value.label) or all(
            path in self.leaves and self.leaves[path].value == leaf.value for path, leaf in value.leaves.items()
        )

    def __str__(self) -> str:
        return " ".join(f"{axis}={label}" for axis, label in self.labels.items()) or "the only cell"


@attrs.frozen(kw_only=True, eq=False)
class Spec:
    """A spec with a valid structure. The module `validation` checks the values of its settings."""

    document: Document
    cells: list[Cell]
    seeds: list[int]
    score_names: list[str]
    evaluate_options: dict[str, Any]
    baselines: list[Cell]
    device: str

    @classmethod
    def from_document(cls, document: Document) -> Spec:
        """Return the expanded spec. Raise `OptionError`, with the location, if its structure is invalid."""
        content = _require_mapping(document, document.content, ())
        for key in content:
            if key not in SPEC_KEYS:
                raise document.make_error(f"Unknown key {key!r}.", (key,), _suggest_key_fix(key))
        seeds = _parse_seeds(document, content.get("seeds", 1))
        cells = _expand_cells(document, len(seeds))
        baseline_pattern = _parse_axis_values(document, content.get("baseline", {}), ("baseline",))
        return cls(
            document=document,
            cells=cells,
            seeds=seeds,
            score_names=_parse_score_names(document, content.get("scores", ["d_stsp", "d_h"])),
            evaluate_options=_require_mapping(document, content.get("evaluate", {}), ("evaluate",)),
            baselines=_match_cells(document, cells, baseline_pattern, ("baseline",)),
            device=_parse_device(document, content.get("device", "cpu")),
        )

    @property
    def axes(self) -> list[str]:
        """The axis names, in order of first occurrence."""
        return list(dict.fromkeys(axis for cell in self.cells for axis in cell.labels))


def _suggest_key_fix(key: str) -> str:
    if key in ("test", "holdout"):
        return "move it into `data`."
    return "move it into `matrix` or `fixed`." if key.split(".")[0] in SETTING_GROUPS else suggest_name(key, SPEC_KEYS)


def _require_mapping(document: Document, value: Any, key_path: KeyPath) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise document.make_error(f"Expected a mapping of names to values, not {type(value).__name__}.", key_path)
    return value


def _list_items(value: Any, key_path: KeyPath) -> list[tuple[Any, KeyPath]]:
    """Return each item of the list `value` with its key path. Any other `value` counts as a list of one item."""
    if isinstance(value, list):
        return [(item, (*key_path, index)) for index, item in enumerate(value)]
    return [(value, key_path)]


def _list_section_items(document: Document, key: str) -> list[tuple[Any, KeyPath]]:
    return [] if document.content.get(key) is None else _list_items(document.content[key], (key,))


def _parse_device(document: Document, value: Any) -> str:
    """Return "cpu" or "cuda". "auto" is rejected, because it could time the cells of one table on different devices."""
    if value not in ("cpu", "cuda"):
        raise document.make_error(f"device is {value!r}.", ("device",), "use cpu or cuda.")
    return str(value)


def _parse_seeds(document: Document, value: Any) -> list[int]:
    seeds = list(range(value)) if type(value) is int and value <= MAX_RUN_COUNT else value
    is_seed_list = isinstance(seeds, list) and all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds)
    if not is_seed_list or not seeds or len(set(seeds)) < len(seeds):
        fix = f"use a count from 1 to {MAX_RUN_COUNT:,}, or a list of distinct seeds such as [0, 7]."
        raise document.make_error(f"seeds is {value!r}.", ("seeds",), fix)
    return list(seeds)


def _parse_score_names(document: Document, value: Any) -> list[str]:
    items = _list_items(value, ("scores",)) or [(value, ("scores",))]  # an empty list is reported as an unknown score
    for name, key_path in items:
        if name not in SCORE_NAMES:
            raise document.make_error(f"Unknown score {name!r}.", key_path, suggest_name(name, SCORE_NAMES))
    return list(dict.fromkeys(name for name, _ in items))


def _parse_axis_value(document: Document, axis: str, value: Any, key_path: KeyPath) -> AxisValue:
    return AxisValue(axis, make_label(value), flatten_setting(document, axis, value, key_path))


def _parse_axis_values(document: Document, mapping: Any, key_path: KeyPath) -> list[AxisValue]:
    """Parse a mapping that has one value per axis."""
    items = _require_mapping(document, mapping, key_path).items()
    return [_parse_axis_value(document, axis, value, (*key_path, axis)) for axis, value in items]


def _parse_matrix(document: Document, mapping: Any, key_path: KeyPath) -> Matrix:
    """Parse a mapping that has a list of values per axis."""
    matrix = []
    for axis, values in _require_mapping(document, mapping, key_path).items():
        axis_path = (*key_path, axis)
        if values == []:
            raise document.make_error(f"The axis {axis!r} has no values.", axis_path, "add values, or remove it.")
        matrix.append([_parse_axis_value(document, axis, *item) for item in _list_items(values, axis_path)])
    return matrix


def _expand_cells(document: Document, seed_count: int) -> list[Cell]:
    """Return the distinct cells: the product of each matrix without the excluded cells, then the included cells."""
    fixed_values = _parse_axis_values(document, document.content.get("fixed") or {}, ("fixed",))
    data_values = [_parse_axis_value(document, "data", *item) for item in _list_section_items(document, "data")]
    include_matrices = [
        [[value] for value in _parse_axis_values(document, *item)] for item in _list_section_items(document, "include")
    ]
    matrices = [_parse_matrix(document, *item) for item in _list_section_items(document, "matrix")]
    if not matrices and not include_matrices:
        matrices = [[]]  # a matrix without axes has one cell

    def list_data_values(matrix: Matrix) -> list[AxisValue | None]:
        has_data_axis = any(values[0].axis == "data" for values in matrix)
        return [None] if not data_values or has_data_axis else list(data_values)

    cell_count = sum(
        len(list_data_values(matrix)) * math.prod(map(len, matrix)) for matrix in matrices + include_matrices
    )
    _validate_run_count(document, seed_count * cell_count)
    fixed_leaves = merge_leaves(document, [value.leaves for value in fixed_values])

    def expand_matrices(matrices: list[Matrix]) -> list[Cell]:
        return [
            _build_cell(document, fixed_leaves, data_value, axis_values, data_is_axis=len(data_values) > 1)
            for matrix in matrices
            for data_value in list_data_values(matrix)
            for axis_values in itertools.product(*matrix)
        ]

    matrix_cells = expand_matrices(matrices)
    included_cells = expand_matrices(include_matrices)
    _reject_unused_settings(document, fixed_values + data_values, matrix_cells + included_cells)
    cells = _remove_excluded_cells(document, matrix_cells) + included_cells
    distinct_cells = list({str(cell) + repr(cell.settings): cell for cell in cells}.values())
    if not distinct_cells:
        raise document.make_error("Every cell is excluded.", ("exclude",))
    if len({str(cell) for cell in distinct_cells}) < len(distinct_cells):
        fix = "set a distinct `name` for each data set."
        raise document.make_error("Different cells have the same label.", ("data",), fix)
    return distinct_cells


def _validate_run_count(document: Document, run_count: int) -> None:
    if run_count > MAX_RUN_COUNT:
        count_text = f"{run_count:,}" if run_count < 10**15 else "over 10^15"
        cause = f"The spec expands to {count_text} runs (cells times seeds), but the limit is {MAX_RUN_COUNT:,}."
        raise document.make_error(cause, ("matrix",), "remove some values, or split the spec.")


def _build_cell(
    document: Document,
    fixed_leaves: Leaves,
    data_value: AxisValue | None,
    axis_values: tuple[AxisValue, ...],
    *,
    data_is_axis: bool,
) -> Cell:
    """Return the cell in which `axis_values` override `data_value`, which overrides `fixed_leaves`."""
    axis_leaves = merge_leaves(document, [value.leaves for value in axis_values])
    base_leaves = apply_overrides(fixed_leaves, data_value.leaves if data_value else {})
    leaves = apply_overrides(base_leaves, axis_leaves)
    labelled_values = [data_value, *axis_values] if data_value and data_is_axis else axis_values
    return Cell({value.axis: value.label for value in labelled_values}, leaves, unflatten_leaves(document, leaves))


def _reject_unused_settings(document: Document, values: list[AxisValue], cells: list[Cell]) -> None:
    """Raise `OptionError` if every cell overrides a setting in `values`."""
    used_key_paths = {leaf.key_path for cell in cells for leaf in cell.leaves.values()}
    for value in values:
        for path, leaf in value.leaves.items():
            if leaf.key_path not in used_key_paths:
                raise document.make_error(f"Every cell overrides {'.'.join(path)}.", leaf.key_path, "remove it here.")


def _remove_excluded_cells(document: Document, cells: list[Cell]) -> list[Cell]:
    patterns = _list_section_items(document, "exclude")
    if len(patterns) > MAX_EXCLUDE_PATTERNS:
        cause = f"`exclude` has {len(patterns):,} entries, but the limit is {MAX_EXCLUDE_PATTERNS}."
        raise document.make_error(cause, ("exclude",), "list several matrices instead.")
    excluded_cells = set()
    for pattern, key_path in patterns:
        excluded_cells.update(_match_cells(document, cells, _parse_axis_values(document, pattern, key_path), key_path))
    return [cell for cell in cells if cell not in excluded_cells]


def _match_cells(document: Document, cells: list[Cell], pattern: list[AxisValue], key_path: KeyPath) -> list[Cell]:
    """Return the cells that match every value in `pattern`. Raise `OptionError` if there are none."""
    for value in pattern:
        matching_cells = [cell for cell in cells if cell.matches_value(value)]
        if not matching_cells:
            labels = dict.fromkeys(str(cell.labels[value.axis]) for cell in cells if value.axis in cell.labels)
            axes = sorted({axis for cell in cells for axis in cell.labels})
            fix = suggest_name(value.label, labels) if labels else suggest_name(value.axis, axes)
            cause = f"No cell matches {value.axis} {value.label!r} in this pattern."
            raise document.make_error(cause, (*key_path, value.axis), fix)
        cells = matching_cells
    return cells
