"""Output files are replaced atomically."""

import errno
import itertools
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from penising_nb._io.writing import stage_directory, stage_file

OLD_FILES = {"a.csv": "old", "b.csv": "old", "unrelated.txt": "old", "stale.csv": "old"}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


def read_files(directory):
    return {file.name: file.read_text() for file in directory.iterdir()}


def write_results(directory):
    with stage_directory(directory, stale=["stale.csv", "absent.csv"]) as staging_path:
        for name in ("a.csv", "added.csv", "b.csv"):
            (staging_path / name).write_text("new")


@pytest.fixture
def directory(tmp_path):
    for name, text in OLD_FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_new_files_are_added_and_stale_files_removed(directory):
    with ThreadPoolExecutor() as pool:  # only the main thread can set signal handlers
        pool.submit(write_results, directory).result()
    assert read_files(directory) == {
        "a.csv": "new",
        "added.csv": "new",
        "b.csv": "new",
        "unrelated.txt": "old",
    }


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "Permission denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing_call", range(6))
def test_failure_at_any_rename_changes_nothing(directory, monkeypatch, error, failing_call):
    calls, replace = itertools.count(), os.replace

    def replace_or_fail(source, destination):
        if next(calls) == failing_call:
            raise error
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(type(error)):
        write_results(directory)
    assert read_files(directory) == OLD_FILES


def test_read_only_error_names_the_file(directory, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "b.csv")
    with pytest.raises(PermissionError, match=r"b\.csv: it is read-only"):
        write_results(directory)
    assert read_files(directory) == OLD_FILES


@requires_posix
def test_permissions_and_symlinks_are_preserved(directory):
    (directory / "b.csv").chmod(0o600)
    write_results(directory)
    (directory / "link").symlink_to("b.csv")
    with stage_file(directory / "link") as staging_path:
        staging_path.write_text("newer")
    assert stat.S_IMODE((directory / "b.csv").stat().st_mode) == 0o600
    assert (directory / "b.csv").read_text() == "newer"


def test_failure_leaves_no_new_directory(directory):
    with pytest.raises(ZeroDivisionError), stage_directory(directory / "new" / "deeper"):
        raise ZeroDivisionError
    with pytest.raises(OSError, match="Cannot write to the directory"), stage_directory(directory / "a.csv"):
        pass
    with (
        pytest.raises(FileNotFoundError, match="directory does not exist"),
        stage_file(directory / "new" / "x"),
    ):
        pass
    assert read_files(directory) == OLD_FILES


@requires_posix
def test_sigterm_leaves_no_temporary_files(directory):
    program = """
import signal, sys
from penising_nb._io.writing import stage_directory
assert "pandas" not in sys.modules
with stage_directory(sys.argv[1]) as staging_path:
    (staging_path / "a.csv").write_text("new")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program, directory]).returncode == 128 + signal.SIGTERM
    assert read_files(directory) == OLD_FILES
