"""Format tables as plain text and HTML."""

import html
from collections.abc import Sequence


class Text(str):
    """A string that shows as itself, without quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def format_text_table(rows: Sequence[Sequence[str]]) -> str:
    """Format cells as text: the first column left-aligned, and the rest right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<".ljust(len(widths), ">")

    def format_line(row: Sequence[str]) -> str:
        return "  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip()

    return "\n".join(map(format_line, rows))


def format_html_table(rows: Sequence[Sequence[str]]) -> str:
    """Format cells as an HTML table, with headings in the first row and the first column."""

    def format_cell(text: str, is_heading: bool) -> str:
        tag = "th" if is_heading else "td"
        return f"<{tag}>{escape_html(text)}</{tag}>"

    lines = (
        "".join(format_cell(text, i == 0 or j == 0) for j, text in enumerate(row))
        for i, row in enumerate(rows)
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def escape_html(text: str) -> str:
    """Escape text for HTML, including dollar signs, which a notebook treats as math delimiters."""
    return html.escape(text).replace("$", "<span>$</span>")
