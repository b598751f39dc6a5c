"""The stored form of a `LatentPopulation`."""

from typing import Any

import numpy as np

from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.modeling.latent.results import LatentPopulation
from hdsr_core.serialization import container, format_v2
from hdsr_core.serialization.format_v1 import decode_fields, encode_fields


def encode_latent_population(population: LatentPopulation) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header entries and the arrays of `population`. Each distinct likelihood is stored once."""
    indices = {likelihood: index for index, likelihood in enumerate(dict.fromkeys(population.likelihoods.likelihoods))}
    header = {
        format_v2.LATENT_LIKELIHOODS_KEY: ChannelLikelihoods(tuple(indices)).to_record(),
        format_v2.LATENT_DECLARED_KEY: list(population.declared),
    }
    arrays = encode_fields(format_v2.LATENT_POPULATION, population)
    arrays[format_v2.LATENT_LIKELIHOOD_INDICES_KEY] = np.array([indices[x] for x in population.likelihoods.likelihoods])
    return header, arrays


def decode_latent_population(header: dict[str, Any], arrays: container.NamedArrays) -> LatentPopulation | None:
    """Return the population that `encode_latent_population` stored, if there is one."""
    if format_v2.LATENT_LIKELIHOODS_KEY not in header:
        return None
    distinct = ChannelLikelihoods.from_record(header[format_v2.LATENT_LIKELIHOODS_KEY])
    indices = arrays[format_v2.LATENT_LIKELIHOOD_INDICES_KEY]
    if indices.ndim != 1 or indices.dtype.kind != "i" or not np.isin(indices, range(len(distinct.likelihoods))).all():
        raise ValueError("each channel must have the index of a stored likelihood")
    return LatentPopulation(
        likelihoods=distinct.select(indices),
        declared=tuple(map(str, header[format_v2.LATENT_DECLARED_KEY])),
        **decode_fields(format_v2.LATENT_POPULATION, arrays),
    )
