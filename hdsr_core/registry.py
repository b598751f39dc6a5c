"""Maps component names to classes, through entry points. Listing the components imports neither them nor torch."""

import functools
import importlib.metadata
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple, overload

import pluggy

from hdsr_core.errors import OptionError, PluginError
from hdsr_core.utils.formatting import suggest_name

ENTRY_POINT_GROUP = "hdsr"
KINDS = ("model", "hier", "obs", "trainer", "likelihood", "reader")
LOCAL_DISTRIBUTION = "local"  # the distribution name of a component that was passed to `register`

hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)
_hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)


class _HookSpecs:
    @_hookspec
    def hdsr_parts(self) -> Mapping[str, Mapping[str, str]] | None:
        """Return the components that a package provides, as {kind: {name: "module:Class"}}."""


class Entry(NamedTuple):
    """The registration of one component name by one distribution. `target` is "module:Class"."""

    kind: str
    name: str
    distribution: str
    version: str
    target: str

    @property
    def qualified_name(self) -> str:
        """The name as "distribution:name"."""
        return f"{self.distribution}:{self.name}"


class PluginLoadFailure(NamedTuple):
    """A plugin that failed to load, with the type and message of its exception in `reason`."""

    distribution: str
    reason: str

    def __str__(self) -> str:
        return f"the plugin of package {self.distribution!r} failed to load: {self.reason}"


_registered: dict[Entry, type] = {}


def list_entries() -> list[Entry]:
    """Return the entries of all components, sorted by kind and then by name."""
    installed, _ = _discover_plugins()
    return sorted([*installed, *_registered], key=lambda entry: (KINDS.index(entry.kind), entry))


def list_load_failures() -> list[PluginLoadFailure]:
    """Return the installed plugins that failed to load. A failure disables only that plugin."""
    _, failures = _discover_plugins()
    return list(failures)


def list_names(kind: str) -> list[str]:
    """Return the sorted names of all components of `kind`."""
    return sorted({entry.name for entry in _filter_entries(kind)})


def match_entries(kind: str, name: str) -> list[Entry]:
    """Return the entries of `kind` that match `name`, which may be qualified as "distribution:name"."""
    distribution, _, unqualified_name = name.rpartition(":")
    entries = [entry for entry in _filter_entries(kind) if entry.name == unqualified_name]
    if not distribution:
        return entries
    normalized = _normalize_distribution(distribution)
    return [entry for entry in entries if _normalize_distribution(entry.distribution) == normalized]


def resolve_name(kind: str, name: str) -> type:
    """Import and return the class of `kind` that is registered as `name`.

    If several distributions register the name, it must be qualified as "distribution:name".
    """
    entries = match_entries(kind, name)
    if not entries:
        raise _make_unknown_name_error(kind, name)
    if len(entries) > 1:
        distributions = " and ".join(repr(entry.distribution) for entry in entries)
        raise PluginError(
            f"The {kind} name {name!r} is registered by {distributions}.",
            fix=f"use a qualified name: {' or '.join(repr(entry.qualified_name) for entry in entries)}.",
        )
    return _registered.get(entries[0]) or _load_class(entries[0])


def find_entry(kind: str, cls: type) -> Entry:
    """Return the entry under which `cls` is registered, without importing any other component."""
    candidates = _filter_entries(kind)
    identical = [entry for entry in candidates if _get_imported_class(entry) is cls]
    # Rerunning a notebook cell creates a new class with the same target.
    redefined = [entry for entry in candidates if entry.target == _format_target(cls)]
    if entries := identical or redefined:
        return entries[0]
    raise PluginError(
        f"The {kind} {cls.__name__} has no registered name, so a stored file cannot refer to it.",
        fix=f"call hdsr_core.register('some-name', {cls.__name__}), or install it as a plugin.",
    )


@overload
def register[Class: type](name: str) -> Callable[[Class], Class]: ...
@overload
def register[Class: type](name: str, cls: Class) -> Class: ...
def register[Class: type](name: str, cls: Class | None = None) -> Class | Callable[[Class], Class]:
    """Register a component for this process only, without a package. Also a decorator: `@register("name")`.

    Registering a name again replaces its class, so that a notebook cell can be rerun.

    Args:
        name: The component name, of letters, digits, '-', '_' and '.'. No installed package may use it for this kind.
        cls: A subclass of `DSRModel`, `Hierarchizer`, `ObservationModel`, `Trainer`, `Likelihood` or `Reader`.

    Returns:
        `cls`, or a class decorator if `cls` is None.
    """
    if not _is_valid_name(name):
        raise OptionError(
            f"{name!r} is not a valid component name.",
            fix="use letters, digits, '-', '_' and '.', as in register('my-model', MyModel).",
        )
    if cls is None:
        return lambda decorated: register(name, decorated)
    kind = getattr(cls, "kind", None)
    if not isinstance(cls, type) or kind not in KINDS:
        raise PluginError(
            f"{cls!r} is not a component class.",
            fix="pass a subclass of DSRModel, Hierarchizer, ObservationModel, Trainer or Likelihood, not an instance.",
        )
    for existing in match_entries(kind, name):
        if existing not in _registered:
            raise PluginError(
                f"The {kind} name {name!r} belongs to package {existing.distribution!r}.", fix="choose another name."
            )
        del _registered[existing]
    _registered[Entry(kind, name, LOCAL_DISTRIBUTION, "0", _format_target(cls))] = cls
    return cls


@functools.cache
def _discover_plugins() -> tuple[list[Entry], list[PluginLoadFailure]]:
    """Return the entries of all installed plugins, and the load failures.

    Each entry point is loaded separately, because pluggy's loader stops at the first failure.
    """
    entries: set[Entry] = set()
    failures = []
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        distribution = entry_point.dist.name if entry_point.dist else entry_point.module
        version = entry_point.dist.version if entry_point.dist else "0"
        try:
            declarations = _call_plugin_hook(entry_point.load())
        except (Exception, SystemExit) as error:
            failures.append(PluginLoadFailure(distribution, f"{type(error).__name__}: {error}"))
        else:
            entries.update(Entry(kind, name, distribution, version, target) for kind, name, target in declarations)
    return list(entries), failures


def _call_plugin_hook(plugin: object) -> list[tuple[str, str, str]]:
    """Return the validated (kind, name, target) of each component that the `hdsr_parts` hook of `plugin` declares."""
    manager = pluggy.PluginManager(ENTRY_POINT_GROUP)
    manager.add_hookspecs(_HookSpecs)
    manager.register(plugin)
    manager.check_pending()
    results = manager.hook.hdsr_parts()
    if not results:
        raise ValueError("it must define hdsr_parts(), decorated with @hdsr_core.hookimpl, to return its components")
    declarations = [(kind, name, target) for kind, targets in results[0].items() for name, target in targets.items()]
    for kind, name, target in declarations:
        if kind not in KINDS:
            raise ValueError(f"unknown kind {kind!r}; {suggest_name(kind, KINDS)}")
        if not _is_valid_name(name):
            raise ValueError(f"the name {name!r} may contain only letters, digits, '-', '_' and '.'")
        if not (isinstance(target, str) and re.fullmatch(r"[\w.]+:\w+", target)):
            raise ValueError(f"{name!r} must map to a 'module:Class' string, not {target!r}")
    return declarations


def _load_class(entry: Entry) -> type:
    try:
        cls = pkgutil.resolve_name(entry.target)
        if not isinstance(cls, type) or getattr(cls, "kind", None) != entry.kind:
            raise TypeError(f"the target is not a class of kind {entry.kind!r}")
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"The {entry.kind} {entry.name!r} of package {entry.distribution!r} failed to load: {error!r}",
            where=entry.target,
            fix=f"update or reinstall {entry.distribution}.",
        ) from error
    return cls


def _make_unknown_name_error(kind: str, name: str) -> OptionError | PluginError:
    qualified_names = [entry.qualified_name for entry in match_entries(kind, name.rpartition(":")[2])]
    fix = suggest_name(name, qualified_names or list_names(kind))
    if failures := list_load_failures():
        return PluginError(f"Unknown {kind} {name!r}, possibly because {'; '.join(map(str, failures))}", fix=fix)
    return OptionError(f"Unknown {kind} {name!r}.", fix=fix)


def _filter_entries(kind: str) -> list[Entry]:
    if kind not in KINDS:
        raise OptionError(f"Unknown component kind {kind!r}.", fix=suggest_name(kind, KINDS))
    return [entry for entry in list_entries() if entry.kind == kind]


def _get_imported_class(entry: Entry) -> object:
    """Return the class of `entry`, or None if its module has not been imported."""
    module, _, attribute = entry.target.partition(":")
    return _registered.get(entry) or getattr(sys.modules.get(module), attribute, None)


def _format_target(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[\w.-]+", name) is not None


def _normalize_distribution(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()
