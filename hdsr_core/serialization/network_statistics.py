"""The part of a model file that holds the `NetworkStatistics`."""

from typing import Any

import numpy as np

from hdsr_core.modeling.covariates import Covariates
from hdsr_core.modeling.hierarchical_model import add_prefix, select_by_prefix
from hdsr_core.modeling.network_statistics import LaggedMoments, NetworkStatistics
from hdsr_core.serialization import container, format_v2
from hdsr_core.serialization.format_v1 import decode_fields, encode_fields


def encode_network_statistics(statistics: NetworkStatistics) -> tuple[dict[str, Any], container.NamedArrays]:
    """Return the header entries and the arrays of `statistics`."""
    header = {}
    arrays = {format_v2.PERSON_IDS_KEY: statistics.person_ids}
    for prefix, moments in encode_fields(format_v2.MOMENT_TABLES, statistics).items():
        if moments is not None:
            arrays |= add_prefix(prefix, encode_fields(format_v2.LAGGED_MOMENTS, moments))
    if statistics.covariates is not None:
        header[format_v2.COVARIATE_NAMES_KEY] = list(statistics.covariates.names)
        arrays |= encode_fields(format_v2.COVARIATES, statistics.covariates)
    return header, {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def decode_network_statistics(header: dict[str, Any], arrays: container.NamedArrays) -> NetworkStatistics | None:
    """Return the statistics that `encode_network_statistics` stored, not yet validated, or None if there are none."""
    if not select_by_prefix(format_v2.NETWORK_PREFIX, arrays):
        return None
    tables: dict[str, Any] = {
        attribute: LaggedMoments(**decode_fields(format_v2.LAGGED_MOMENTS, columns))
        for prefix, attribute in format_v2.MOMENT_TABLES.items()
        if (columns := select_by_prefix(prefix, arrays))
    }
    covariates = None
    if format_v2.COVARIATE_NAMES_KEY in header:
        names = tuple(header[format_v2.COVARIATE_NAMES_KEY])
        covariates = Covariates(names=names, **decode_fields(format_v2.COVARIATES, arrays))
    return NetworkStatistics(person_ids=arrays[format_v2.PERSON_IDS_KEY], covariates=covariates, **tables)
