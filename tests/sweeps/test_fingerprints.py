import importlib
import sys
from pathlib import Path

import pytest

import hdsr_core
import hdsr_plugins
from hdsr_core import registry
from hdsr_core.sweeps.fingerprints import SourceFingerprint

NOTEBOOK_SOURCE = """
import attrs
RATE = {rate}
def add_shift(x):
    return x + {shift}
@attrs.frozen
class NotebookModel:
    kind = "model"
    size: int = {size}
    def step(self, z):
        return [RATE * add_shift(x) for x in z]
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def compute_notebook_digest(**overrides):
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK_SOURCE.format(**{"rate": 1, "shift": 1, "size": 1} | overrides), namespace)
    registry.register("notebook", namespace["NotebookModel"])
    return SourceFingerprint().compute_digest({"model": "local:notebook"})


def test_notebook_component_digest_depends_on_referenced_values_but_not_on_redefinition():
    assert compute_notebook_digest() == compute_notebook_digest()
    assert (
        len(
            {
                compute_notebook_digest(),
                compute_notebook_digest(rate=2),
                compute_notebook_digest(shift=2),
                compute_notebook_digest(size=2),
            }
        )
        == 4
    )


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.mark.parametrize(
    ("changed_file", "is_change_expected"),
    [
        ("example_plugin/cpu/kernel.py", True),
        ("example_plugin/cpu/kernel.cu", True),
        ("example_plugin/__init__.py", True),
        ("required_plugin/model.py", True),
        ("unrelated_plugin/model.py", False),
        ("example_plugin/__pycache__/kernel.nbi", False),
        ("example_plugin/.model.py.swp", False),
    ],
)
def test_plugin_digest_covers_its_package_and_required_plugins(tmp_path, monkeypatch, changed_file, is_change_expected):
    names = ("example", "required", "unrelated")
    write_files(tmp_path, {f"{name}_plugin/{module}.py": "" for name in names for module in ("__init__", "model")})
    metadata = "Name: example-plugin\nVersion: 1.0\nRequires-Dist: Required_Plugin>=1\nRequires-Dist: numpy\n"
    write_files(tmp_path, {"example_plugin-1.0.dist-info/METADATA": metadata, "example_plugin/cpu/kernel.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    entries = [registry.Entry("model", name, f"{name}-plugin", "1.0", f"{name}_plugin.model:Model") for name in names]
    monkeypatch.setattr(registry, "_discover_plugins", lambda: (entries, []))
    component_names = {"model": "example-plugin:example"}

    original_digest = SourceFingerprint().compute_digest(component_names)
    write_files(tmp_path, {changed_file: "changed = True"})
    assert (SourceFingerprint().compute_digest(component_names) != original_digest) == is_change_expected
    assert "example_plugin" not in sys.modules


@pytest.mark.parametrize(
    ("changed_file", "is_change_expected"),
    [("helper.py", True), ("kernels/cpu.py", True), ("script.py", False), ("results/sweep.json", False)],
)
def test_registered_module_digest_covers_adjacent_source(tmp_path, monkeypatch, changed_file, is_change_expected):
    source = NOTEBOOK_SOURCE.format(rate=1, shift=1, size=1)
    write_files(tmp_path, {"user_model.py": source, "helper.py": "", "kernels/__init__.py": "", "script.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "script.py"), raising=False)
    try:
        registry.register("user", importlib.import_module("user_model").NotebookModel)
        original_digest = SourceFingerprint().compute_digest({"model": "local:user"})
        write_files(tmp_path, {changed_file: "changed = True"})
        assert (SourceFingerprint().compute_digest({"model": "local:user"}) != original_digest) == is_change_expected
    finally:
        del sys.modules["user_model"]


def test_digest_reads_every_source_file_of_hdsr(monkeypatch):
    read_paths = set()
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_paths.add(path) or b"")
    SourceFingerprint().compute_digest({"model": "hdsr:shplrnn"})
    expected_paths = {path for package in (hdsr_core, hdsr_plugins) for path in Path(*package.__path__).rglob("*.py")}
    assert any("shplrnn" in path.parts for path in expected_paths)
    assert expected_paths <= read_paths
