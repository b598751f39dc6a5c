"""The almost-linear RNN. This module only registers it, so that listing components does not import torch."""

from hdsr_core import hookimpl


@hookimpl
def hdsr_parts() -> dict[str, dict[str, str]]:
    """Return the import path, as "module:Class", of each component by kind and name."""
    return {"model": {"alrnn": "hdsr_alrnn.model:ALRNN"}}
