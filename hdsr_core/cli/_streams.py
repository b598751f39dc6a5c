"""Configures the standard streams of the command's process."""

import io
import sys
from collections.abc import Buffer

import click

from hdsr_core.errors import HDSRError, StorageError


class UserError(click.ClickException):
    """An `HDSRError` in the form that click prints without a traceback."""

    exit_code = 2

    def __init__(self, error: HDSRError) -> None:
        super().__init__(str(error))


class _RedirectedOutput(io.FileIO):
    """The file or pipe of standard output. The first failed write raises `UserError`.

    Later writes are discarded, because the interpreter flushes the unwritten buffer again at exit.
    """

    _has_failed = False

    def write(self, data: Buffer, /) -> int:
        if self._has_failed:
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError):  # click exits silently, as expected in `hdsr ... | head`
                raise
            cause = f"Cannot write: {error.strerror}."
            fix = "redirect it to a writable file on a device with free space. The output so far is incomplete."
            raise UserError(StorageError(cause, where="standard output", fix=fix)) from error


def configure_redirected_streams() -> None:
    """Encode redirected output as UTF-8 in any locale, and report a failed write to standard output as `UserError`."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None and not sys.stdout.isatty():
        sys.stdout.flush()
        buffer = io.BufferedWriter(_RedirectedOutput(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty():
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
