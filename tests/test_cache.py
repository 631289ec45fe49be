"""The kernel cache, tested in new processes on a package of two small kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

JIT_SOURCE = Path(__file__).parents[1] / "penising_nb" / "_core" / "jit.py"
INNER = "from .jit import inlined\n@inlined\ndef inner(x):\n    return x + {}\n"
OUTER = (
    "from .jit import kernel\nfrom .inner import inner\n@kernel\ndef outer(x):\n    return 10 * inner(x)\n"
)


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "penising_nb"
    directory.mkdir()
    shutil.copy(JIT_SOURCE, directory)
    (directory / "__init__.py").touch()
    (directory / "inner.py").write_text(INNER.format(1))
    (directory / "outer.py").write_text(OUTER)
    return directory


def run_kernel(package, before_import="", after_import="", **environment):
    """Return the kernel's result in a new process, and whether it came from the cache."""
    script = (
        f"{before_import}\nfrom penising_nb.outer import outer\n{after_import}\n"
        "print(outer(1), len(outer.stats.cache_hits))"
    )
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    process = subprocess.run(
        [sys.executable, "-B", "-W", "error", "-c", script],
        cwd=package.parent,
        env=inherited | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    result, hits = process.stdout.split()
    return int(result), "loaded" if int(hits) else "compiled"


def list_entries(package):
    return list(package.rglob("*.kernel"))


def test_change_in_dependency_invalidates_cache(package):
    assert run_kernel(package) == (20, "compiled")
    assert run_kernel(package) == (20, "loaded")
    (package / "inner.py").write_text(INNER.format(2))
    assert run_kernel(package) == (30, "compiled")
    assert len(list_entries(package)) == 1


def test_compiler_version_and_bounds_checks_trigger_recompilation(package):
    run_kernel(package)
    assert run_kernel(package, NUMBA_BOUNDSCHECK="1") == (20, "compiled")
    assert run_kernel(package) == (20, "loaded")
    assert run_kernel(package, before_import="import numba; numba.__version__ += '.1'") == (20, "compiled")
    assert len(list_entries(package)) == 1


def test_corrupt_entry_is_replaced(package):
    run_kernel(package)
    (entry,) = list_entries(package)
    content = entry.read_bytes()
    middle = len(content) // 2
    altered = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    for corrupted in (b"", content[:middle], altered):
        entry.write_bytes(corrupted)
        assert run_kernel(package) == (20, "compiled")
    assert run_kernel(package) == (20, "loaded")


def test_inaccessible_entry_falls_back_to_compilation(package):
    run_kernel(package)
    (entry,) = list_entries(package)
    entry.unlink()
    entry.mkdir()  # unlike permissions, this stops the superuser too
    assert run_kernel(package) == (20, "compiled")


def test_unwritable_cache_directory_falls_back_to_compilation(package):
    blocked = package / "__pycache__"
    blocked.touch()
    assert run_kernel(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (20, "compiled")


def test_no_entry_is_saved_after_sources_change_at_runtime(package):
    assert run_kernel(package, after_import="open('penising_nb/inner.py', 'a').write('#')") == (
        20,
        "compiled",
    )
    assert list_entries(package) == []


def test_zipped_package_never_loads_stale_code(package, tmp_path_factory):
    archive_directory = tmp_path_factory.mktemp("zipped")
    for increment in (1, 2):
        (package / "inner.py").write_text(INNER.format(increment))
        archive = shutil.make_archive(archive_directory / "package", "zip", package.parent)
        result = run_kernel(
            archive_directory / "penising_nb", PYTHONPATH=archive, XDG_CACHE_HOME=str(archive_directory)
        )
        assert result == (10 * (1 + increment), "compiled")


def test_disabled_jit_raises_an_error_that_names_the_variable(package):
    with pytest.raises(AssertionError, match="RuntimeError: NUMBA_DISABLE_JIT is set"):
        run_kernel(package, NUMBA_DISABLE_JIT="1")
