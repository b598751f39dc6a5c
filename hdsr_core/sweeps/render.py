"""Renders the summary as plain text, Markdown and LaTeX. Labels are escaped, so that they never act as markup."""

import re
from typing import Any

import pandas as pd

from hdsr_core.sweeps.summary import REFERENCE_COLUMNS

TextTable = list[list[str]]
"""A header row, followed by one row per cell of the sweep."""

_LEGEND = (
    "Median ± MAD over seeds of the median over subjects; lower is better. "
    "p: paired against the baseline, over seeds / over subjects, Holm-corrected."
)
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
}


def build_text_table(summary: pd.DataFrame, axes: list[str], score_names: list[str]) -> TextTable:
    """Return `summary` with its values formatted as strings. A single cell gets no p-value columns."""
    has_comparisons = len(summary) > 1
    header = list(axes)
    for score_name in score_names:
        header += [score_name, REFERENCE_COLUMNS[score_name].partition("_")[0]]
        if has_comparisons:
            header.append("p")
    table = [[*header, "diverged", "parameters", "seconds", "seeds"]]
    for cell in summary.to_dict("records"):
        row = ["-" if pd.isna(cell[axis]) else " ".join(str(cell[axis]).split()) for axis in axes]
        for score_name in score_names:
            mad = cell[f"{score_name}_mad"]
            mad_suffix = "" if pd.isna(mad) else f" ± {_format_number(mad, '.2g')}"
            row.append(_format_number(cell[score_name]) + mad_suffix)
            row.append(_format_number(cell[REFERENCE_COLUMNS[score_name]]))
            if has_comparisons:
                p_values = [_format_number(cell[f"{score_name}_p_{unit}"], ".2g") for unit in ("seeds", "subjects")]
                row.append("baseline" if cell["baseline"] else " / ".join(p_values))
        row.append(str(cell["diverged"]))
        row.append(_format_number(cell["total_parameters"], ",.0f"))
        row.append(_format_number(cell["seconds"], ".1f"))
        row.append(f"{cell['seeds']}" + (f", {cell['failed']} failed" if cell["failed"] else ""))
        table.append(row)
    return table


def _format_number(value: Any, format_spec: str = "#.3g") -> str:
    return "-" if pd.isna(value) else format(value, format_spec)


def render_plain_text(table: TextTable) -> str:
    """Return `table` in left-aligned columns, followed by the legend."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in table]
    return "\n".join([*lines, "", _LEGEND, ""])


def render_markdown(table: TextTable) -> str:
    """Return `table` as a Markdown table, followed by the legend."""
    lines = ["| " + " | ".join(re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text) for text in row) + " |" for row in table]
    return "\n".join([lines[0], "|" + "---|" * len(table[0]), *lines[1:], "", _LEGEND, ""])


def render_latex(table: TextTable) -> str:
    """Return `table` as a LaTeX `tabular`, with the legend as a comment."""
    lines = [" & ".join(text.translate(str.maketrans(_LATEX_ESCAPES)) for text in row) + r" \\" for row in table]
    body = [r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    return "\n".join([f"% {_LEGEND}", r"\begin{tabular}{" + "l" * len(table[0]) + "}", *body, r"\end{tabular}", ""])
