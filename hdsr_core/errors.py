"""Exceptions for errors that the user can correct. Each holds its cause, location and fix as attributes."""


class HDSRError(Exception):
    """Base class of errors that the user can correct. The command prints the message and exits with status 2.

    Read the attributes instead of parsing `str(error)`. Pickling preserves them, so they cross process boundaries.

    Attributes:
        cause: What is wrong.
        where: The file, line, subject or option at fault, if known.
        fix: How to correct it, if known.
    """

    def __init__(self, cause: str, *, where: str | None = None, fix: str | None = None) -> None:
        self.cause = cause
        self.where = where
        self.fix = fix
        super().__init__(self.format_message())

    def format_message(self) -> str:
        """Return `cause`, followed by `where` and `fix` with their labels if they are set, one per line."""
        details = [f"{label}: {text}" for label, text in (("where", self.where), ("fix", self.fix)) if text]
        return "\n  ".join([self.cause, *details])


class DataError(HDSRError):
    """The data cannot be read, or are invalid for the call."""


class OptionError(HDSRError):
    """A name is unknown, a value is invalid, or components are incompatible."""


class PluginError(HDSRError):
    """A plugin is missing or fails to load, or two plugins register the same name."""


class FitError(HDSRError):
    """Training failed, or a call requires a fitted model."""


class StorageError(HDSRError):
    """A file cannot be written, or a stored file cannot be opened."""
