"""The stored form of the channels' supports, and of a `ChannelLink`."""

from typing import Any

import attrs
import numpy as np

from hdsr_core.data.support import Support
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.serialization import container, format_v2
from hdsr_core.serialization.format_v1 import decode_fields, encode_fields


def encode_supports(fitted: FittedModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header entries and the arrays of the supports and the link of `fitted`."""
    header: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    if supports := fitted.preprocessor.supports:
        header[format_v2.SUPPORT_KINDS_KEY] = [support.kind for support in supports]
        header[format_v2.DECLARED_CHANNELS_KEY] = list(fitted.declared_channels)
        arrays[format_v2.SUPPORT_LIMITS_KEY] = np.array([(each.lower, each.upper, each.step) for each in supports])
    if fitted.link is not None:
        header[format_v2.LINK_LIKELIHOODS_KEY] = fitted.link.likelihoods.to_record()
        arrays |= encode_fields(format_v2.LINK, fitted.link)
    return header, arrays


def add_stored_supports(fitted: FittedModel, header: dict[str, Any], arrays: container.NamedArrays) -> FittedModel:
    """Return `fitted` with what `encode_supports` stored, if anything."""
    if format_v2.SUPPORT_KINDS_KEY not in header:
        return fitted
    rows = zip(header[format_v2.SUPPORT_KINDS_KEY], arrays[format_v2.SUPPORT_LIMITS_KEY].tolist(), strict=True)
    supports = tuple(Support(kind=kind, lower=lower, upper=upper, step=step) for kind, (lower, upper, step) in rows)
    link = None
    if format_v2.LINK_LIKELIHOODS_KEY in header:
        link = ChannelLink(
            channel_count=len(fitted.channels),
            likelihoods=ChannelLikelihoods.from_record(header[format_v2.LINK_LIKELIHOODS_KEY]),
            **decode_fields(format_v2.LINK, arrays),
        )
    return attrs.evolve(
        fitted,
        preprocessor=attrs.evolve(fitted.preprocessor, supports=supports, link=link),
        declared_channels=tuple(map(str, header[format_v2.DECLARED_CHANNELS_KEY])),
    )
