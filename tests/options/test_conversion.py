import json
from typing import Literal

import attrs
import numpy as np
import pytest

from hdsr_core import OptionError
from hdsr_core.options.conversion import structure_options, unstructure_options


def validate_even(instance, attribute, value):
    if value % 2:
        raise ValueError("it must be even")


@attrs.frozen(kw_only=True)
class Schedule:
    end: float = 0.1


@attrs.frozen(kw_only=True)
class Toy:
    hidden: int = attrs.field(default=2, validator=validate_even)
    rate: float | None = None
    clip: bool = False
    fraction: float | int = 0.5
    sizes: tuple[int, ...] = ()
    span: tuple[float, float] | Literal["auto"] = "auto"
    label: str = ""
    schedule: Schedule | None = None


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("hidden", value) for value in (2.7, "2", True, None, 3, np.inf, [2])],
        *[("rate", value) for value in (np.nan, np.float32("nan"), "0.1", False, 10**400)],
        *[("sizes", value) for value in ("12", 3, [1.5], {1: 2})],
        *[("span", value) for value in ([1], [1, 2, 3], "Auto")],
        *[("schedule", value) for value in (3, {"ned": 1}, {"end": "x"})],
        ("clip", "false"),
        ("clip", 1),
        ("label", 7),
    ],
)
def test_invalid_value_error_names_option_and_location(key, value):
    with pytest.raises(OptionError, match=f"(?s)'{key}'.*toy options"):
        structure_options(Toy, {key: value}, "toy options")


def test_unknown_option_suggests_nearest_name():
    with pytest.raises(OptionError, match="did you mean 'hidden'"):
        structure_options(Toy, {"hiden": 4}, "toy options")


def test_options_round_trip_through_json():
    requested = {
        "hidden": np.int64(4),
        "rate": 1,
        "clip": np.True_,
        "fraction": 1,
        "sizes": np.arange(2),
        "span": [0, 1],
    }
    options = structure_options(Toy, {**requested, "schedule": {"end": 2}}, "toy options")
    assert options == Toy(hidden=4, rate=1, clip=True, fraction=1, sizes=(0, 1), span=(0, 1), schedule=Schedule(end=2))
    assert [type(value) for value in (options.hidden, options.rate, options.fraction)] == [int, float, int]
    assert structure_options(Toy, json.loads(json.dumps(unstructure_options(options))), "toy options") == options


def test_option_of_arbitrary_type_accepts_only_its_instances():
    @attrs.frozen
    class SliceOptions:
        window: slice | None = None

    assert structure_options(SliceOptions, {"window": slice(3)}, "toy options") == SliceOptions(slice(3))
    with pytest.raises(OptionError, match="'window'"):
        structure_options(SliceOptions, {"window": 3}, "toy options")


def test_nested_option_error_keeps_location_and_fix_as_attributes():
    with pytest.raises(OptionError) as caught:
        structure_options(Toy, {"schedule": {"ends": 1}}, "toy options")
    assert caught.value.cause == "In option 'schedule' of toy options: Unknown option 'ends'."
    assert caught.value.where == "Schedule"
    assert caught.value.fix == "did you mean 'end'?"
