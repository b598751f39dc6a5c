import errno
import fcntl
import os
import subprocess
import sys

import pytest

from hdsr_core import StorageError
from hdsr_core.utils import filesystem
from hdsr_core.utils.filesystem import lock_directory, write_atomically


def write_text_atomically(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def test_target_appears_only_after_the_write_completes(tmp_path):
    target = tmp_path / "new" / "a.csv"
    with write_atomically(target) as temporary_path:
        temporary_path.write_text("x")
        assert (temporary_path.suffix, temporary_path.parent, target.exists()) == (".csv", target.parent, False)
    (tmp_path / "plain").touch()
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(errno.ENOSPC, "disk full"), StorageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failed_write_keeps_the_existing_file(tmp_path, failure, expected_error):
    write_text_atomically(tmp_path / "a", "old")
    with pytest.raises(expected_error), write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("ne")
        raise failure
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_follows_a_symlink_and_keeps_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    write_text_atomically(tmp_path / "link", "new")
    assert (tmp_path / "a").read_text() == "new"
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe", tmp_path / "pipe" / "below"):
        with pytest.raises(StorageError):
            write_text_atomically(target, "x")


def test_directory_lock_is_exclusive_until_released(tmp_path):
    with (
        lock_directory(tmp_path / "out"),
        pytest.raises(StorageError, match="Another run"),
        lock_directory(tmp_path / "out"),
    ):
        pass
    with lock_directory(tmp_path / "out") as directory:
        assert directory.is_dir()


def make_failing_call(error_number):
    def raise_error(*args, **kwargs):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


@pytest.mark.parametrize(
    ("function_name", "error_number"), [("chmod", errno.EPERM), ("chmod", errno.ENOTSUP), ("fsync", errno.EINVAL)]
)
def test_write_succeeds_if_the_file_system_refuses_an_optional_call(tmp_path, monkeypatch, function_name, error_number):
    (tmp_path / "private").touch(0o600)
    monkeypatch.setattr(os, function_name, make_failing_call(error_number))
    for name in ("private", "new"):
        write_text_atomically(tmp_path / name, "text")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text", "text"]
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_io_error_in_fsync_fails_the_write(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", make_failing_call(errno.EIO))
    with pytest.raises(StorageError):
        write_text_atomically(tmp_path / "a", "text")
    assert not list(tmp_path.iterdir())


LOCK_HOLDER_SCRIPT = """
import errno, fcntl, socket, sys
from unittest import mock
fcntl.flock = mock.Mock(side_effect=OSError(errno.ENOSYS, "not implemented"))
socket.gethostname = lambda: sys.argv[2]
from hdsr_core.utils import filesystem
filesystem._LEASE_SECONDS = 1.0
with filesystem.lock_directory(sys.argv[1]):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("host_name", "error_number"),
    [(os.uname().nodename, errno.ENOLCK), ("other-node", errno.ENOSYS)],
    ids=["same", "other"],
)
def test_lock_without_flock_is_exclusive_until_its_holder_is_killed(tmp_path, monkeypatch, host_name, error_number):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(error_number))
    monkeypatch.setattr(filesystem, "_LEASE_SECONDS", 1.0)
    (tmp_path / ".hdsr.lock").touch()
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, tmp_path, host_name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "locked\n"
        assert host_name in (tmp_path / ".hdsr.lease").read_text()
        with pytest.raises(StorageError, match="Another run"), lock_directory(tmp_path):
            pass
        holder.kill()
    with lock_directory(tmp_path):
        assert (tmp_path / ".hdsr.lease").exists()
    assert not (tmp_path / ".hdsr.lease").exists()
