import pytest

from hdsr_core import registry
from hdsr_core.testing import check

pytestmark = pytest.mark.usefixtures("short_fits")

BUILTIN_ENTRIES = [
    entry for entry in registry.list_entries() if entry.distribution == "hdsr" and entry.kind != "reader"
]


@pytest.mark.parametrize("entry", BUILTIN_ENTRIES, ids=lambda entry: f"{entry.kind}-{entry.name}")
def test_builtin_component_conforms(entry):
    check(entry.kind, f"hdsr:{entry.name}", examples=3)


@pytest.mark.parametrize(
    ("kind", "component"),
    [
        ("model", {"name": "shplrnn", "diagonal": True, "clipped": True}),
        ("model", {"name": "vector-field", "discrete": True, "degree": 2, "knots": 3}),
        ("hier", {"name": "linear", "offset": False, "xavier": 0.1}),
        ("trainer", {"name": "gtf", "forcing": 0.2, "forcing_end": 0.02}),
    ],
)
def test_builtin_component_conforms_with_non_default_options(kind, component):
    check(kind, component, examples=1)
