import sys

import attrs
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core import OptionError, PluginError, registry
from hdsr_core.cli import main
from hdsr_core.options import components

HOOK_TEMPLATE = "import hdsr_core\n@hdsr_core.hookimpl\ndef hdsr_parts():\n    return {}\n"
COMPONENT_SOURCE = "import attrs\n@attrs.frozen\nclass Component:\n    kind = 'model'\n"


@pytest.fixture
def installer(tmp_path, monkeypatch):
    """A function that installs a one-module distribution on the import path."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})

    def install_distribution(module, source):
        (tmp_path / f"{module}.py").write_text(source)
        dist_info = tmp_path / f"{module}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {module.replace('_', '-')}\nVersion: 1.0\n")
        (dist_info / "entry_points.txt").write_text(f"[hdsr]\nparts = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._discover_plugins.cache_clear()

    yield install_distribution
    registry._discover_plugins.cache_clear()
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def make_plugin_source(name, target):
    return HOOK_TEMPLATE.format({"model": {name: target}}) + COMPONENT_SOURCE


def test_installed_package_provides_component(installer):
    installer("pack_a", make_plugin_source("toy", "pack_a:Component"))
    assert "toy" in registry.list_names("model")
    assert registry.find_entry("model", registry.resolve_name("model", "toy")) == (
        "model",
        "toy",
        "pack-a",
        "1.0",
        "pack_a:Component",
    )


def test_unknown_name_suggests_nearest_name():
    with pytest.raises(OptionError, match="did you mean 'shplrnn'"):
        registry.resolve_name("model", "shplrn")


def test_ambiguous_name_requires_distribution_prefix(installer):
    installer("pack_a", make_plugin_source("toy", "pack_a:Component"))
    installer("pack_b", make_plugin_source("toy", "pack_b:Component"))
    with pytest.raises(PluginError, match="'pack-a' and 'pack-b'"):
        registry.resolve_name("model", "toy")
    component = components.make_component("model", "Pack_B:toy")
    assert type(component).__module__ == "pack_b"
    assert components.deserialize_component("model", components.serialize_component(component)) == component
    assert "write pack-b:toy" in CliRunner().invoke(main, ["plugins"]).stdout


@pytest.mark.parametrize(
    "source",
    [
        "import no_such_library",
        "raise SystemExit(1)",
        "def hdsr_parts(): return {}",
        HOOK_TEMPLATE.format("1 / 0"),
        HOOK_TEMPLATE.format("['toy']"),
        HOOK_TEMPLATE.format({"modle": {"toy": "a:B"}}),
        HOOK_TEMPLATE.format("{'model': {'toy': int}}"),
        HOOK_TEMPLATE.format({}).replace("hdsr_parts", "hdsr_part"),
    ],
)
def test_plugin_load_failure_disables_only_that_plugin(installer, source):
    installer("pack_a", source)
    installer("pack_b", make_plugin_source("working", "pack_b:Component"))
    assert [failure.distribution for failure in registry.list_load_failures()] == ["pack-a"]
    assert registry.resolve_name("model", "working").__module__ == "pack_b"
    with pytest.raises(PluginError, match="pack-a"):
        registry.resolve_name("model", "toy")
    listing = CliRunner().invoke(main, ["plugins"])
    assert listing.exit_code == 0 and "working" in listing.stdout and "pack-a" in listing.stderr


@pytest.mark.parametrize("target", ["no_such_module:Component", "pack_a:Absent", "pathlib:Path"])
def test_component_load_error_names_its_package(installer, target):
    installer("pack_a", make_plugin_source("toy", target))
    with pytest.raises(PluginError, match="'pack-a' failed to load"):
        registry.resolve_name("model", "toy")


def test_registering_name_again_replaces_local_class(installer):
    def define_component():
        @hdsr_core.register("custom")
        @attrs.frozen
        class LocalHierarchizer:
            kind = "hier"

        return LocalHierarchizer

    old = define_component()
    new = define_component()
    assert registry.resolve_name("hier", "custom") is new
    assert components.serialize_component(old())["name"] == "custom"
    with pytest.raises(PluginError, match="belongs to package 'hdsr'"):
        hdsr_core.register("linear", new)
    with pytest.raises(PluginError, match="not a component class"):
        hdsr_core.register("other", new())


def test_unregistered_class_has_no_entry():
    with pytest.raises(PluginError, match="register"):
        registry.find_entry("model", int)
