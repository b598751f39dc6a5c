"""A self-contained HTML report on a fit, for readers who did not run it."""

from hdsr_core.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
