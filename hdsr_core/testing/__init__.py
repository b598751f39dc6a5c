"""The conformance kit: executable contracts for each kind of component. It requires `pip install "hdsr[testing]"`.

from hdsr_core.testing import conformance

test_conformance = conformance("model", "alrnn")
"""

from hdsr_core.testing.assertions import ConformanceError
from hdsr_core.testing.runner import check, conformance

__all__ = ["ConformanceError", "check", "conformance"]
