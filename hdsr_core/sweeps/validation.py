"""Validates the settings of a cell before any run starts, and locates each error in the spec."""

from collections.abc import Callable
from typing import Any

from hdsr_core import registry
from hdsr_core.errors import HDSRError
from hdsr_core.metrics.scores import Protocol
from hdsr_core.options.conversion import structure_options
from hdsr_core.sweeps.document import Document, KeyPath
from hdsr_core.sweeps.settings import COMPONENT_KINDS, Leaves, flatten_setting, unflatten_leaves
from hdsr_core.sweeps.sources import DataSource
from hdsr_core.sweeps.spec import Cell, Spec

_SELECTOR_KEYS = ("preset", "name", "simulate", "path")  # these determine which other options are valid


def list_cell_components(document: Document, cell: Cell) -> dict[str, str]:
    """Build `cell`, and return the qualified name of each of its components by kind, including the defaults."""
    from hdsr_core.estimator import build

    leaves = {path: leaf for path, leaf in cell.leaves.items() if path[0] != "data"}
    config = _call_with_error_location(document, leaves, lambda settings: build(**settings).config)
    return {kind: registry.find_entry(kind, type(getattr(config, kind))).qualified_name for kind in COMPONENT_KINDS}


def apply_to_source[Result](document: Document, cell: Cell, function: Callable[[DataSource], Result]) -> Result:
    """Return the result of `function` on the data source of `cell`. An `HDSRError` gets its location in the spec."""
    leaves = {path: leaf for path, leaf in cell.leaves.items() if path[0] == "data"}
    return _call_with_error_location(
        document, leaves, lambda settings: function(DataSource.from_document(document, settings.get("data", {})))
    )


def check_scoring(spec: Spec) -> None:
    """Raise `OptionError` if the `evaluate` section of `spec` is invalid or has no effect."""
    document = spec.document
    if spec.evaluate_options and spec.score_names == ["one_step"]:
        raise document.make_error("`evaluate` applies only to d_stsp and d_h.", ("evaluate",), "remove it.")
    noise = spec.evaluate_options.get("noise")
    if not isinstance(noise, bool | None):
        raise document.make_error(f"noise must be true or false, not {noise!r}.", ("evaluate", "noise"))
    options = {key: value for key, value in spec.evaluate_options.items() if key != "noise"}
    leaves = flatten_setting(document, "data", options, ("evaluate",))  # "data" only serves as a valid group name
    _call_with_error_location(
        document, leaves, lambda settings: structure_options(Protocol, settings.get("data", {}), "evaluate")
    )


def _call_with_error_location[Result](
    document: Document, leaves: Leaves, function: Callable[[dict[str, Any]], Result]
) -> Result:
    """Call `function` on the nested `leaves`. Append the location of the faulty setting to an error's `where`."""
    settings = unflatten_leaves(document, leaves)
    try:
        return function(settings)
    except HDSRError as error:
        location = document.format_location(_find_faulty_setting(document, leaves, function, error))
        where = f"{error.where}; {location}" if error.where else location
        raise type(error)(error.cause, where=where, fix=error.fix) from error


def _find_faulty_setting(
    document: Document, leaves: Leaves, function: Callable[[dict[str, Any]], object], error: HDSRError
) -> KeyPath:
    """Add `leaves` one at a time, and return the key path of the first one with which `function` reproduces `error`."""
    paths = sorted(leaves, key=lambda path: path[-1] not in _SELECTOR_KEYS)
    for count, last_path in enumerate(paths[:-1], 1):
        try:
            function(unflatten_leaves(document, {path: leaves[path] for path in paths[:count]}))
        except HDSRError as other:
            if (other.cause, other.where, other.fix) == (error.cause, error.where, error.fix):
                return leaves[last_path].key_path
    return leaves[paths[-1]].key_path if paths else ()
