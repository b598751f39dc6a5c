"""CoDA and LEADS. This module only registers their components, so that listing them does not import torch."""

from hdsr_core import hookimpl


@hookimpl
def hdsr_parts() -> dict[str, dict[str, str]]:
    """Return the import path, as "module:Class", of each component by kind and name."""
    return {
        "model": {"coda": "hdsr_competitors.coda:CoDA", "leads": "hdsr_competitors.leads:LEADS"},
        "hier": {"coda": "hdsr_competitors.coda:ContextHierarchizer"},
        "trainer": {"scheduled-sampling": "hdsr_competitors.sampling:ScheduledSampling"},
    }
