"""Notebooks and wrappers call `inspect.signature`, which evaluates annotations."""

import inspect

import pytest

import hdsr_core
from hdsr_core import analysis


@pytest.mark.parametrize("module", [hdsr_core, analysis, analysis.plots], ids=lambda module: module.__name__)
def test_every_public_function_has_a_signature(module):
    public = [getattr(module, name) for name in module.__all__]
    members = [
        member
        for cls in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(cls)
        if name == "__init__" or not name.startswith("_")
    ]
    functions = [member for member in public + members if inspect.isfunction(member) or inspect.ismethod(member)]
    assert [inspect.signature(function) for function in functions]
