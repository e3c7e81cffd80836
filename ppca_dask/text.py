"""Names, sizes and small tables of facts, as plain text and as HTML."""

from collections.abc import Sequence
from html import escape
from typing import Any

Rows = Sequence[Sequence[str]]


def component_name(component: int, prefix: str = "PC") -> str:
    """Components are numbered from 1 in print, as in papers and in PLINK.

    "PC" is a principal axis, "RC" a rotated component and "F" a factor that is not rotated.
    """
    return f"{prefix}{component + 1}"


def component_names(result: Any) -> list[str]:
    """The names of the components that a DataArray holds."""
    numbers = result["component"]
    return [component_name(at, numbers.attrs.get("prefix", "PC")) for at in numbers.values.flat]


def with_prefix(result: Any, prefix: str) -> Any:
    """Record on a result, if it has labels, what its components are called."""
    if prefix == "PC" or not hasattr(result, "coords"):
        return result
    return result.assign_coords(component=result["component"].assign_attrs(prefix=prefix))


def format_size(nbytes: float) -> str:
    """In the decimal units that `memory_limit` is given in."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= 0.9995 * size:
            return (
                f"{nbytes / size:.3g} {unit}"
                if nbytes < 999 * size
                else f"{nbytes / size:.0f} {unit}"
            )
    return f"{nbytes:.0f} B"


def text_table(title: str, rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([title, *(f"  {line}" for line in lines)])


def html_table(title: str, rows: Rows, header: bool = False) -> str:
    """Everything is escaped, so users' names stay text. Notebooks skip maths in `code`."""

    def cell(text: str, heading: bool) -> str:
        tag = "th" if heading else "td"
        shown = f"<code>{escape(text)}</code>" if "$" in text or "\\" in text else escape(text)
        return f'<{tag} style="text-align:left">{shown}</{tag}>'

    body = "".join(
        "<tr>"
        + "".join(cell(text, (i if header else j) == 0) for j, text in enumerate(row))
        + "</tr>"
        for i, row in enumerate(rows)
    )
    caption = f'<caption style="text-align:left;caption-side:top"><b>{escape(title)}</b></caption>'
    return f'<table style="margin:0 2em 1em 0;display:inline-table">{caption}{body}</table>'
