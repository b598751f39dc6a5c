"""Source hashes for the result cache. Whole packages are hashed as files, so that no component is imported."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import json
import platform
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from hdsr_core import registry

_VERSIONED_DISTRIBUTIONS = ("hdsr", "torch", "numpy", "numba", "scipy", "pandas")
_BUILT_IN_PACKAGES = ("hdsr_core", "hdsr_plugins")


def compute_digest(value: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class SourceFingerprint:
    """Hashes of the current source code. They are cached, so create a new instance for each sweep.

    Attributes:
        versions: The versions of Python, hdsr and the numerical libraries, by name.
    """

    def __init__(self) -> None:
        self.versions = {name: importlib.metadata.version(name) for name in _VERSIONED_DISTRIBUTIONS}
        self.versions["python"] = platform.python_version()
        self._core_digest = compute_digest([list(map(_hash_package, _BUILT_IN_PACKAGES)), self.versions])
        self._fingerprint_component = functools.cache(_fingerprint_component)

    def compute_digest(self, component_names: Mapping[str, str]) -> str:
        """Return the digest of hdsr and of the components in `component_names`, {kind: qualified name}."""
        fingerprints = {kind: self._fingerprint_component(kind, name) for kind, name in component_names.items()}
        return compute_digest([self._core_digest, fingerprints])


def _fingerprint_component(kind: str, name: str) -> list[str]:
    """Return strings that identify the code of a component, or [] if `name` is not registered."""
    entries = registry.match_entries(kind, name)
    if not entries:
        return []
    entry = entries[0]
    hash_module = functools.cache(_hash_module)
    if entry.distribution == registry.LOCAL_DISTRIBUTION:
        classes = registry.resolve_name(kind, name).__mro__
        return list(_fingerprint_object(classes, set(), hash_module))
    packages = sorted(_list_plugin_packages(entry.distribution))
    return [entry.version, entry.target, *map(hash_module, packages)]


def _list_plugin_packages(distribution: str) -> set[str]:
    """Return the top-level packages of the components of `distribution`, and of the plugins that it requires."""
    entries = registry.list_entries()
    entry_by_distribution = {entry.distribution: entry for entry in entries}
    distributions = [distribution]
    for name in distributions:  # grows during the iteration
        try:
            requirements = importlib.metadata.requires(name) or []
        except importlib.metadata.PackageNotFoundError:
            continue
        required_names = [re.split(r"[^\w.-]", requirement)[0] for requirement in requirements]
        distributions += {
            entry.distribution
            for entry in entry_by_distribution.values()
            for required_name in required_names
            if entry in registry.match_entries(entry.kind, f"{required_name}:{entry.name}")
        } - set(distributions)
    return {_get_top_level_name(entry.target) for entry in entries if entry.distribution in distributions}


def _get_top_level_name(target: str) -> str:
    return re.split("[.:]", target)[0]


def _hash_module(module_name: str) -> str:
    """Return the digest of the top-level package of `module_name`, or "" for hdsr, a library or a script.

    A plugin's package is hashed alone. The user's own code declares no requirements, so the modules and packages beside
    it are hashed too, except for the running script, which holds the spec.
    """
    package = _get_top_level_name(module_name)
    if package in (*_BUILT_IN_PACKAGES, *sys.stdlib_module_names, "__main__", ""):
        return ""
    paths = _find_package_paths(package)
    plugin_targets = [
        entry.target for entry in registry.list_entries() if entry.distribution != registry.LOCAL_DISTRIBUTION
    ]
    is_plugin = package in map(_get_top_level_name, plugin_targets)
    is_installed = any(not {"site-packages", "dist-packages"}.isdisjoint(path.parts) for path in paths)
    if is_plugin and (is_installed or all(path.is_dir() for path in paths)):
        return _hash_package(package)
    if is_installed:
        return ""
    script_path = Path(getattr(sys.modules["__main__"], "__file__", None) or "").resolve()
    source_paths = set(paths)
    for directory in (path.parent for path in paths):
        source_paths.update(path for path in directory.glob("*.py") if path.resolve() != script_path)
        source_paths.update(path.parent for path in directory.glob("*/__init__.py"))
    return _hash_files(source_paths, "*.py")


def _hash_package(package: str) -> str:
    """Return the digest of all files of the top-level `package`, including compiled extensions and data files."""
    return _hash_files(_find_package_paths(package), "*")


def _find_package_paths(package: str) -> list[Path]:
    """Return the directories of the top-level `package`, or its file if it is one module. Nothing is imported."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # the module was created in memory
        return []
    if spec is None:
        return []
    paths = map(Path, spec.submodule_search_locations or [spec.origin or ""])
    return [path for path in paths if path.name and path.exists()]


def _hash_files(roots: Iterable[Path], pattern: str) -> str:
    """Return the digest of the relative paths and contents of `roots`, or of their files that match `pattern`.

    Hidden files and `__pycache__`, which holds bytecode and compiled kernels, are excluded.
    """
    hashes = {}
    for root in roots:
        for path in root.rglob(pattern, recurse_symlinks=True) if root.is_dir() else [root]:
            relative_path = path.relative_to(root.parent)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative_path.parts):
                hashes[relative_path.as_posix()] = hashlib.sha256(path.read_bytes()).hexdigest()
    return compute_digest(hashes)


def _fingerprint_object(value: Any, visited_ids: set[int], hash_module: Callable[[str], str]) -> Iterator[str]:
    """Yield strings that identify the bytecode of `value` and everything that it references.

    This covers objects that have no source file, such as a class from a notebook.
    """
    value = value.fget if isinstance(value, property) else getattr(value, "__wrapped__", value)
    if isinstance(value, types.ModuleType):
        yield from (value.__name__, hash_module(value.__name__))
    elif isinstance(value, type | types.FunctionType):
        yield value.__qualname__
        if id(value) not in visited_ids:
            visited_ids.add(id(value))
            yield hash_module(value.__module__ or "")
            if not _is_importable(value):
                for dependency in _list_dependencies(value):
                    yield from _fingerprint_object(dependency, visited_ids, hash_module)
    elif isinstance(value, types.CodeType):
        yield from (
            value.co_code.hex(),
            *value.co_names,
            *_fingerprint_object(value.co_consts, visited_ids, hash_module),
        )
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _fingerprint_object(item, visited_ids, hash_module)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif hasattr(value, "tolist"):
        yield compute_digest(str(value.tolist()))
    else:
        yield re.sub(r" at 0x\w+", "", repr(value))


def _is_importable(value: Any) -> bool:
    """Return True if workers import `value` from a file, and False if its code is pickled for them."""
    module = sys.modules.get(value.__module__)
    return value.__module__ != "__main__" and module is not None and "<locals>" not in value.__qualname__


def _list_dependencies(value: type | types.FunctionType) -> list[Any]:
    """Return the bases, fields and members of a class, or the code, defaults, globals and closure of a function."""
    if isinstance(value, type):
        fields = attrs.fields(value) if attrs.has(value) else ()
        field_definitions = [(field.name, field.default, field.converter) for field in fields]
        members = {name: member for name, member in vars(value).items() if not _is_generated_member(name)}
        return [value.__bases__, field_definitions, sorted(members.items())]
    names = _list_referenced_names(value.__code__)
    referenced_globals = {name: value.__globals__[name] for name in names if name in value.__globals__}
    nonlocals = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, referenced_globals, dict(nonlocals)]


def _is_generated_member(name: str) -> bool:
    return name == "_abc_impl" or (name.startswith("__") and name not in ("__attrs_post_init__", "__call__"))


def _list_referenced_names(code: types.CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the code objects nested in it."""
    nested_code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in nested_code for name in _list_referenced_names(nested))]
