"""Hierarchical dynamical systems reconstruction. Names load on first use, so that importing this is instant."""

import importlib
from typing import Any

_HOMES = {
    "HDSRError": "errors",
    "DataError": "errors",
    "FitError": "errors",
    "OptionError": "errors",
    "PluginError": "errors",
    "StorageError": "errors",
    "hookimpl": "registry",
    "register": "registry",
    "simulate": "data.simulate",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
