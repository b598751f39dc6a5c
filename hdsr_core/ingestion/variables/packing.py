"""Packed datasets, as the CF conventions of netCDF describe them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SCALING_ATTRIBUTES = ("scale_factor", "add_offset")
_FILL_ATTRIBUTES = ("_FillValue", "missing_value")
_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")


def unpack_values(stored: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any]:
    """Return `stored * scale_factor + add_offset`, with NaN for fill values and outside the valid range.

    An array without such `attributes` is returned itself.
    """
    names = (*_SCALING_ATTRIBUTES, *_FILL_ATTRIBUTES, *_RANGE_ATTRIBUTES)
    packing = {name: np.squeeze(attributes[name]) for name in names if name in attributes}
    if not packing or stored.dtype.kind not in "iuf":
        return stored
    is_scaled = any(name in packing for name in _SCALING_ATTRIBUTES)
    values = np.array(stored, float if is_scaled else np.result_type(stored, np.float32))
    if is_scaled:
        values *= packing.get("scale_factor", 1)
        values += packing.get("add_offset", 0)
    for name in packing.keys() & _FILL_ATTRIBUTES:
        values[np.isin(stored, packing[name].astype(stored.dtype if stored.dtype.kind == "f" else float))] = np.nan
    for name in packing.keys() & _RANGE_ATTRIBUTES:
        limits = packing[name]
        # Floating-point limits on integer data are in unpacked units.
        compared = values if limits.dtype.kind == "f" and stored.dtype.kind != "f" else stored
        if name != "valid_max":
            values[compared < limits.min()] = np.nan
        if name != "valid_min":
            values[compared > limits.max()] = np.nan
    return values
