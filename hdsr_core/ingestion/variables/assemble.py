"""The array pipeline: from the variables of a file to a `Cohort`."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.units import compute_unit_factor
from hdsr_core.ingestion.column_names import get_natural_sort_key
from hdsr_core.ingestion.options import AXIS_NAMES, ReadOptions
from hdsr_core.ingestion.postprocessing import drop_identifying_labels, mask_cohort_sentinels
from hdsr_core.ingestion.variables.axes import arrange_variable, detect_axes, get_first_shape
from hdsr_core.ingestion.variables.metadata import assign_channel_names, assign_subjects, assign_times
from hdsr_core.ingestion.variables.variables import (
    INPUT_PATTERN,
    SAMPLING_PATTERN,
    UNIT_PATTERN,
    VariableIndex,
    get_leaf_name,
    get_parent_name,
    matches_leaf_name,
)
from hdsr_core.utils.formatting import format_names


def build_cohort_from_variables(tree: Mapping[str, Any], options: ReadOptions, *, is_matlab: bool = False) -> Cohort:
    """Build a cohort from the variables of a file, with notes on the role of each.

    Args:
        tree: By name: arrays, text, lists of them (cell arrays), and mappings (structs, groups).
        options: The roles and axis order that the user set. The others are detected.
        is_matlab: Whether the file is MATLAB's, where the axis order is ambiguous for more shapes.
    """
    if options.variable == "*":
        tree = _stack_subject_variables(tree)
        options = attrs.evolve(options, variable=None)
    variables = VariableIndex(tree)
    data_name = variables.find_data_name(options.variable)
    variables.discard_foreign_attributes(data_name)
    data, unit = _unify_units(variables.consume_variable(data_name), variables, data_name)
    parent = get_parent_name(data_name)
    is_fieldtrip = (
        get_leaf_name(data_name) == "trial"
        and variables.has_variable(parent, "label")
        and variables.has_variable(parent, "time")
    )
    if is_fieldtrip and not isinstance(data, list):
        data = [data]
    if isinstance(data, list) and (is_fieldtrip or options.one_subject) and not isinstance(data[0], list):
        data = [data]  # The entries are the trials of one subject.
    axes = options.axes or (
        "ct" if is_fieldtrip else detect_axes(data, variables.collect_size_hints(), options.one_subject, is_matlab)
    )
    if options.inputs is None:
        input_variables = variables.find_input_names(parent, data)
    else:
        input_variables = variables.resolve_names(options.inputs)
    series = arrange_variable(data, axes, data_name, data)
    inputs, input_names = _collect_inputs(variables, input_variables, axes, data)
    cohort = Cohort.from_arrays(series, inputs=inputs, input_names=input_names, input_kind=options.input_kind)
    cohort = assign_channel_names(cohort, variables, options)
    cohort = assign_times(cohort, variables, options, data_name)
    cohort = drop_identifying_labels(assign_subjects(cohort, variables, options), options)
    if unit:
        units = tuple((channel, unit) for channel in cohort.channels)
        cohort = attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, units=units))

    axis_order = ", ".join(AXIS_NAMES[axis] for axis in axes)
    entry_kind = "trials" if len(cohort) == 1 and isinstance(data[0], list) else "subjects"
    nesting = f"a list of {entry_kind}, each " if isinstance(data, list) else ""
    input_clause = f", and {format_names(input_variables)} as inputs" if input_variables else ""
    notes = [f"Read {data_name!r} as {nesting}({axis_order}){input_clause}."]
    if labels := list(cohort.labels):
        notes.append(f"Read {format_names(labels)} as labels.")
    if unused := variables.list_unused_names(parent):
        notes.append(f"Left out {format_names(unused)}.")
    return mask_cohort_sentinels(attrs.evolve(cohort, notes=(*notes, *cohort.notes)), options.missing)


def _stack_subject_variables(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Return `tree` with its variables as the list "data", and their shared attributes as lists of the same order."""
    rates = {
        name: value for name, value in tree.items() if "." not in name and matches_leaf_name(SAMPLING_PATTERN, name)
    }
    subjects = [name for name in tree if name not in rates and get_parent_name(name) not in tree]
    subjects.sort(key=get_natural_sort_key)
    attribute_names = {get_leaf_name(name) for name in tree if get_parent_name(name) in tree}
    attributes = {
        f"data.{attribute}": [tree[f"{name}.{attribute}"] for name in subjects]
        for attribute in sorted(attribute_names)
        if all(f"{name}.{attribute}" in tree for name in subjects)
    }
    return {"data": [tree[name] for name in subjects], "subject": subjects, **attributes, **rates}


def _unify_units(data: Any, variables: VariableIndex, data_name: str) -> tuple[Any, str]:
    """Return `data` in the unit that its first subject's attribute declares, and that unit, which may be blank."""
    for name in list(variables.unused):
        if get_parent_name(name) == data_name and matches_leaf_name(UNIT_PATTERN, name):
            units = np.ravel(variables.consume_variable(name)).astype(str).tolist()
            if len(set(units)) == 1:
                return data, units[0]
            if isinstance(data, list) and len(data) == len(units):
                factors = [compute_unit_factor(data_name, unit, units[0]) for unit in units]
                return [np.multiply(entry, factor) for entry, factor in zip(data, factors, strict=True)], units[0]
    return data, ""


def _collect_inputs(variables: VariableIndex, names: list[str], axes: str, data: Any) -> tuple[Any, list[str] | None]:
    """Return the variables `names`, arranged like `data` and concatenated by column, and the column names.

    The column names are None, which selects the defaults, for a single variable with a generic name such as "u".
    """
    if not names:
        return None, None
    arrays = [arrange_variable(variables.consume_variable(name), axes, name, data) for name in names]
    column_names = []
    for name, array in zip(names, arrays, strict=True):
        column_count = get_first_shape(array)[-1]
        column_names += [get_leaf_name(name) + (str(i) if column_count > 1 else "") for i in range(column_count)]
    has_generic_name = len(names) == 1 and matches_leaf_name(INPUT_PATTERN, names[0])
    return _concatenate_columns(arrays), None if has_generic_name else column_names


def _concatenate_columns(arrays: Any) -> Any:
    """Concatenate arrays, or identically nested lists of arrays, along their last axis."""
    if isinstance(arrays[0], list):
        return [_concatenate_columns(entries) for entries in zip(*arrays, strict=True)]
    return np.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
