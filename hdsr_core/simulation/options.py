"""The validated arguments of `simulate`."""

import math
from typing import Literal

import attrs
from attrs.validators import and_, ge, gt, le, lt, optional

from hdsr_core.errors import OptionError
from hdsr_core.utils.formatting import suggest_name

MAX_SUBJECT_COUNT = 10**7


@attrs.frozen(kw_only=True)
class SimulationOptions:
    """The keyword arguments of `simulate`, which documents them."""

    seed: int = attrs.field(validator=ge(0))
    steps: int = attrs.field(validator=ge(2))
    shortest: int | None = attrs.field(validator=optional(ge(2)))
    test_steps: int = attrs.field(validator=ge(2))
    noise: float = attrs.field(validator=and_(ge(0.0), le(1e6)))
    noise_of: Literal["deviation", "variance"]
    dt: float | None = attrs.field(validator=optional(and_(gt(0.0), lt(math.inf))))
    subjects: int | None = attrs.field(validator=optional([ge(1), le(MAX_SUBJECT_COUNT)]))
    channels: str | int | tuple[str | int, ...] | None
    missing: float = attrs.field(validator=[ge(0), lt(1)])
    parameters: dict[str, float | tuple[float, ...]]

    @property
    def min_steps(self) -> int:
        """The minimum length of a training series."""
        return self.steps if self.shortest is None else self.shortest

    def resolve_channel_indices(self, channel_names: tuple[str, ...]) -> list[int]:
        """Return the indices in `channel_names` of the observed channels, in the order of the option `channels`."""
        requested = channel_names if self.channels is None else self.channels
        if isinstance(requested, int):
            raise OptionError(
                f"channels={requested} is ambiguous: it could be a count or an index.",
                fix=f"list the channels, as in [{channel_names[0]!r}].",
            )
        if isinstance(requested, str):
            requested = (requested,)
        index_by_key: dict[str | int, int] = {
            key: index for index, name in enumerate(channel_names) for key in (name, index)
        }
        for key in requested:
            if key not in index_by_key:
                raise OptionError(f"There is no channel {key!r}.", fix=suggest_name(key, channel_names))
        indices = [index_by_key[key] for key in requested]
        if not indices or len(set(indices)) < len(indices):
            raise OptionError(
                f"channels={list(requested)} is empty or repeats a channel.", fix="name at least one, and each once."
            )
        return indices
