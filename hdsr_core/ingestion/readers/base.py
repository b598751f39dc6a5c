"""The interface of a file reader."""

import abc
from pathlib import Path
from typing import ClassVar

import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions
from hdsr_core.ingestion.tables.table import Table


class Reader(abc.ABC):
    """The reader of one file format. It is registered like any component, under the kind "reader".

    Attributes:
        suffixes: The file suffixes that select this reader, in lower case and with the leading dot.
        options: The keywords of `read` that the reader supports. Any other is rejected before the reader is called.
    """

    kind: ClassVar[str] = "reader"
    suffixes: ClassVar[tuple[str, ...]]
    options: ClassVar[frozenset[str]] = TABLE_OPTIONS

    @abc.abstractmethod
    def read(self, path: Path, options: ReadOptions) -> Cohort | Table | pd.DataFrame:
        """Read one file.

        Args:
            path: The file to read.
            options: The keywords of the call of `hdsr_core.read`. Those not in the class's `options` are None.

        Returns:
            A finished `Cohort`; or a DataFrame or `Table`, whose columns get their roles as those of a CSV file do.
        """

    def list_companion_files(self, path: Path) -> list[Path]:
        """Return the other files that `read` opens for `path`. In a directory, they are not subjects."""
        return []
