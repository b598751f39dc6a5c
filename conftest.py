"""Collects the Python blocks of the README and the manual as tests. Each page runs in a new temporary directory."""

import contextlib
import gc
import tempfile

from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

_page_context = contextlib.ExitStack()


def pytest_configure():
    """Make full garbage collections rare: each traverses the half a million objects that the imports create."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)


def _enter_temporary_directory(namespace):
    directory = _page_context.enter_context(tempfile.TemporaryDirectory())
    _page_context.enter_context(contextlib.chdir(directory))


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(), SkipParser()],
    patterns=["README.md", "docs/*.md"],
    setup=_enter_temporary_directory,
    teardown=lambda namespace: _page_context.close(),
).pytest()
