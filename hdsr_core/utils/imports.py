"""Imports of optional dependencies."""

import importlib
from typing import Any

from hdsr_core.errors import DataError


def import_optional(module: str, extra: str) -> Any:
    """Import and return `module`, or raise a `DataError` with the command that installs the package extra `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = f"This format needs the package {module}, which is not installed."
        raise DataError(cause, fix=f"pip install 'hdsr[{extra}]'") from error
