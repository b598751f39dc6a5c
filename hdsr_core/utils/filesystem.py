"""Atomic file writes, and locks that give one run exclusive use of a directory."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hdsr_core.errors import StorageError

if TYPE_CHECKING:
    import filelock

_LEASE_SECONDS = 15.0
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOLCK)


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which atomically replaces `path` if the block exits without an exception.

    The temporary path has the suffix of `path`, for writers that select a format by it. Missing parent directories
    are created, a symbolic link is followed, and a replaced file keeps its permissions if the file system allows.

    Raises:
        StorageError: If `path` exists but is not a regular file, or on any `OSError`.
    """
    with _translate_os_errors(path):
        target = Path(os.path.realpath(Path(path).expanduser()))
        if target.exists() and not target.is_file():
            raise StorageError("Cannot write: this is not a regular file.", where=str(path), fix="give a file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(f".partial-{secrets.token_hex(6)}{''.join(Path(path).suffixes[-2:])}")
        try:
            target_mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
            temporary_path.touch(0o666 if target_mode is None else target_mode, exist_ok=False)
            mode = temporary_path.stat().st_mode if target_mode is None else target_mode
            yield temporary_path
            # The umask applies to `touch`, and some writers replace the file by one with owner-only permissions.
            with contextlib.suppress(OSError):  # FAT, SMB and FUSE mounts may refuse chmod
                temporary_path.chmod(mode)
            with temporary_path.open("rb+") as file, _suppress_unsupported():
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def lock_directory(directory: str | os.PathLike[str]) -> Iterator[Path]:
    """Create `directory` if necessary, lock it exclusively, and yield its path with `~` expanded.

    The lock does not outlive the process, even if that is killed; see `_acquire_lock`.

    Raises:
        StorageError: If the directory is already locked, or cannot be created.
    """
    import filelock

    directory = Path(directory).expanduser()
    with _translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquire_lock(directory)
        except filelock.Timeout:
            raise StorageError(
                "Another run is writing to this directory.",
                where=str(directory),
                fix="wait until it ends, or choose another directory.",
            ) from None
    try:
        yield directory
    finally:
        lock.release()


def _acquire_lock(directory: Path) -> filelock.BaseFileLock:
    """Return a held lock on `directory`. Raise `filelock.Timeout` if a live process holds it.

    A file system without `flock`, as on some clusters, gets a lease that its holder renews. The lease of a dead
    process is taken over at once on the same host, and after `_LEASE_SECONDS` on another.
    """
    import filelock

    with _suppress_unsupported():
        lock = filelock.FileLock(directory / ".hdsr.lock", fallback_to_soft=False)
        lock.acquire(blocking=False)
        return lock
    lease = filelock.SoftFileLease(directory / ".hdsr.lease", lease_duration=_LEASE_SECONDS)
    lease.acquire(timeout=1.5 * _LEASE_SECONDS)
    return lease


@contextlib.contextmanager
def _suppress_unsupported() -> Iterator[None]:
    """Suppress an `OSError` that means that the file system does not implement the operation."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


@contextlib.contextmanager
def _translate_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Re-raise an `OSError` as a `StorageError` whose location is `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write: {error.strerror or error}.",
            where=str(path),
            fix="choose a location with write permission and free space. Any earlier file is unchanged.",
        ) from error
