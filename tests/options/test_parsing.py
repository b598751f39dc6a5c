import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import OptionError
from hdsr_core.options.parsing import parse_component, parse_settings


def test_component_and_settings_strings_are_parsed():
    component = parse_component("toy, rate=1e-3,sizes=[1, 2],label=no,clip=true,schedule=None")
    assert component == {"name": "toy", "rate": 0.001, "sizes": [1, 2], "label": "no", "clip": True, "schedule": None}
    assert parse_settings(["a.b=1", "a.c=x", "d=null"]) == {"a": {"b": 1, "c": "x"}, "d": None}


@pytest.mark.parametrize(
    "text",
    ["", "a=1", "t,a", "t,a=", "t,a=1,a=2", "t,a=1,a.b=2", "t,name=u", "t,a=[1", "t,a=&x [*x]", "t,a=2020-13-45"],
)
def test_malformed_component_string_is_rejected(text):
    with pytest.raises(OptionError):
        parse_component(text)


@given(st.text("a1.,=[]{}:&*!#'\" -_e\n\0", max_size=20))
def test_arbitrary_string_gives_json_values_or_option_error(text):
    try:
        component = parse_component(f"toy,a={text}")
    except OptionError:
        return
    assert json.loads(json.dumps(component))["name"] == "toy"
