"""Selection of the reader for a file, and conversion of its exceptions to errors that name the file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from hdsr_core import registry
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, HDSRError, PluginError
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.tables.table import Table
from hdsr_core.utils.formatting import format_names


def index_readers_by_suffix() -> dict[str, list[str]]:
    """Return the names of the registered readers for each suffix. A reader that fails to load is skipped."""
    readers: dict[str, list[str]] = {}
    for name in registry.list_names("reader"):
        with contextlib.suppress(PluginError):
            for suffix in getattr(registry.resolve_name("reader", name), "suffixes", ()):
                readers.setdefault(suffix, []).append(name)
    return readers


def find_reader_name(path: Path, readers: dict[str, list[str]]) -> str:
    """Return the name of the only reader of `readers` for the suffix of `path`. A double suffix has priority."""
    names = readers.get("".join(path.suffixes[-2:]).lower()) or readers.get(path.suffix.lower(), [])
    if len(names) != 1:
        choices = format_names(names or registry.list_names("reader"))
        raise DataError(
            f"{'More than one' if names else 'No'} reader supports files that end in {path.suffix!r}.",
            fix=f"export it as CSV, or add --reader with one of {choices}.",
        )
    return names[0]


@contextlib.contextmanager
def open_reader(path: Path, reader_name: str | None) -> Iterator[Reader]:
    """Yield the reader `reader_name`, or with None the one for `path`. Exceptions become a `DataError` at `path`."""
    with add_path_to_errors(path):
        reader_name = reader_name or find_reader_name(path, index_readers_by_suffix())
        reader: Reader = registry.resolve_name("reader", reader_name)()
        try:
            yield reader
        except HDSRError, PermissionError, FileNotFoundError:
            raise
        except Exception as error:  # Each library raises different exception types for a corrupt file.
            cause = f"The file cannot be read as {reader_name}: {str(error) or type(error).__name__}"
            raise DataError(cause, fix="check that it is complete, and that its format matches its suffix.") from error


def run_reader(path: Path, reader_name: str | None, options: ReadOptions) -> Cohort | Table:
    """Return the content of `path`, read by the reader `reader_name`, or with None by the one for its suffix."""
    with open_reader(path, reader_name) as reader:
        options.reject_unsupported(reader.options, f"a {path.suffix} file")
        content = reader.read(path, options)
    return Table(content) if isinstance(content, pd.DataFrame) else content


@contextlib.contextmanager
def add_path_to_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add `path` to the location of a `DataError`, unless a nested call added one. An `OSError` becomes one."""
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read: {error.strerror or error}.", where=str(path)) from error
    except DataError as error:
        if not hasattr(error, "path"):
            error.path = path  # type: ignore[attr-defined]
            where = f"{error.where}, in {path}" if error.where else str(path)
            # Reinitializing rebuilds the message, and keeps the subclass, its attributes and the traceback.
            DataError.__init__(error, error.cause, where=where, fix=error.fix)
        raise
