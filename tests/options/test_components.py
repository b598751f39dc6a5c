import json
from typing import ClassVar

import attrs
import pytest

from hdsr_core import OptionError, PluginError, StorageError, registry
from hdsr_core.options.components import deserialize_component, make_component, serialize_component


@attrs.frozen(kw_only=True)
class Toy:
    kind: ClassVar[str] = "model"
    hidden: int = 2
    sizes: tuple[int, ...] = ()


@pytest.fixture
def registered_toy(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    registry.register("toy", Toy)


def test_component_is_built_from_name_mapping_or_instance(registered_toy):
    assert make_component("model", "toy") == Toy()
    assert make_component("model", {"name": "toy", "hidden": 4}) == make_component("model", Toy(hidden=4))
    for kind, spec in [("hier", Toy()), ("model", Toy), ("model", {"hidden": 4}), ("model", 3)]:
        with pytest.raises(OptionError, match="does not name"):
            make_component(kind, spec)


def test_component_round_trips_through_record(registered_toy):
    record = json.loads(json.dumps(serialize_component(Toy(sizes=(1, 2)))))
    assert deserialize_component("model", record) == Toy(sizes=(1, 2))


@pytest.mark.parametrize("name", ["gone", "shplrnn", "os:system"])
def test_missing_distribution_is_named_in_error(name):
    with pytest.raises(PluginError, match=r"hdsr-gone 1\.2"):
        deserialize_component("model", {"name": name, "options": {}, "distribution": "hdsr-gone", "version": "1.2"})


def test_damaged_record_is_rejected():
    with pytest.raises(StorageError):
        deserialize_component("model", {"name": 3})
