"""The public facade: `build` creates an `Estimator`, and `load` reads one from a model file."""

from hdsr_core.estimator.construction import build, load
from hdsr_core.estimator.facade import Estimator

__all__ = ["Estimator", "build", "load"]
