"""Builds components from names, mappings and stored records, and serializes them to records."""

from collections.abc import Mapping
from typing import Any

from hdsr_core import registry
from hdsr_core.errors import OptionError, PluginError, StorageError
from hdsr_core.options.conversion import structure_options, unstructure_options


def make_component(kind: str, spec: object) -> Any:
    """Return the component of `kind` that `spec` describes: a name, a mapping of "name" and options, or an instance."""
    if isinstance(spec, str):
        spec = {"name": spec}
    if isinstance(spec, Mapping) and isinstance(spec.get("name"), str):
        name = spec["name"]
        options = {key: value for key, value in spec.items() if key != "name"}
        return structure_options(registry.resolve_name(kind, name), options, f"{kind} {name!r}")
    if not isinstance(spec, type) and getattr(spec, "kind", None) == kind:
        return spec
    raise OptionError(
        f"{spec!r} does not name a {kind}.",
        fix=f"pass an instance, a mapping with a 'name', or one of {', '.join(registry.list_names(kind))}.",
    )


def serialize_component(component: Any) -> dict[str, Any]:
    """Return the JSON record of `component`. The record holds its registered name, never an import path."""
    entry = registry.find_entry(component.kind, type(component))
    options = unstructure_options(component)
    return {"name": entry.name, "options": options, "distribution": entry.distribution, "version": entry.version}


def deserialize_component(kind: str, record: Any) -> Any:
    """Return the component of a `record` from `serialize_component`.

    A component of the same name from another distribution is not accepted as a substitute.
    """
    match record:
        case {"name": str(name), "options": dict(options), "distribution": str(distribution), "version": str(version)}:
            cls = registry.resolve_name(kind, _find_installed_name(kind, name, distribution, version))
            return structure_options(cls, options, f"the stored {kind} {name!r}, from {distribution} {version}")
    raise StorageError(f"The stored record of the {kind} is damaged.", fix="use another copy of the file.")


def _find_installed_name(kind: str, name: str, distribution: str, version: str) -> str:
    """Return the name, qualified where possible, under which a stored component is registered now."""
    for qualified_name in (f"{distribution}:{name}", f"{registry.LOCAL_DISTRIBUTION}:{name}"):
        if registry.match_entries(kind, qualified_name):
            return qualified_name
    if distribution != registry.LOCAL_DISTRIBUTION:
        reasons = [failure.reason for failure in registry.list_load_failures() if failure.distribution == distribution]
        state = f"failed to load: {reasons[0]}" if reasons else "is not installed, or does not provide it."
        raise PluginError(
            f"The file requires the {kind} {name!r} of package {distribution!r}, which {state}",
            fix=f"install {distribution} {version}, if you trust it.",
        )
    if not registry.match_entries(kind, name):  # a locally registered component may since have moved into a package
        raise PluginError(
            f"The file requires the {kind} {name!r}, which was defined in a script or notebook.",
            fix=f"define the class again and call hdsr_core.register({name!r}, ...) first.",
        )
    return name
