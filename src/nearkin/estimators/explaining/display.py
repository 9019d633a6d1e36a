"""A sheet as terminal text or as HTML. In both, users' text stays text."""

import html
import textwrap
import unicodedata

from nearkin.estimators.explaining.sheet import Sheet, SheetColumn
from nearkin.wording import counted, percent, printable

_WIDEST_CELL = 24
_GUTTER = "  "
_HTML_COLUMNS = 12
_SHARES = "share of the distance"
_SHADING = "The darker a value, the more of that neighbour's distance is due to it."


def escaped(text: str) -> str:
    """Return text for an HTML page. A notebook would take `$` for the start of a formula."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def wrapped(text: str, width: int, indent: str = "") -> str:
    """Return a paragraph for the terminal."""
    return textwrap.fill(printable(text), width, initial_indent=indent, subsequent_indent=indent)


def as_text(sheet: Sheet, width: int) -> str:
    """Return aligned lines, with as many value columns as fit in `width`, and at least one."""
    room = width - sum(_width(_aligned(column)[0] + _GUTTER) for column in sheet.facts)
    chosen: list[SheetColumn] = []
    for column in sheet.values:
        room -= _width(_aligned(column)[0] + _GUTTER * bool(chosen))
        if room < 0 and chosen:
            break
        chosen.append(column)
    columns = map(_aligned, sheet.facts + _ordered(sheet, chosen))
    lines = [_GUTTER.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if sheet.has_shares:  # Its label runs under all the facts, which are blank on that line.
        lines[-1] = _SHARES + lines[-1][len(_SHARES) :]
    notes = [wrapped(note, width) for note in _notes(sheet, chosen)]
    return "\n".join([wrapped(sheet.headline, width), *lines, *notes])


def as_html(sheet: Sheet) -> str:
    """Return a table in which each value is shaded by its share of that neighbour's distance."""
    chosen = sheet.values[:_HTML_COLUMNS]
    columns = map(_html_cells, sheet.facts + _ordered(sheet, chosen))
    rows = [list(cells) for cells in zip(*columns, strict=True)]
    remarks = _notes(sheet, chosen)
    if sheet.has_shares:
        rows[-1][: len(sheet.facts)] = [f'<td colspan="{len(sheet.facts)}">{_SHARES}</td>']
        remarks = (_SHADING, *remarks)
    lines = [f"<tr>{''.join(cells)}</tr>" for cells in rows]
    table = (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse">'
        f"<thead>{''.join(lines[:1])}</thead><tbody>{''.join(lines[1:])}</tbody></table></div>"
    )
    notes = f"<p><small>{escaped(' '.join(remarks))}</small></p>"
    return f"<div><p><b>{escaped(sheet.headline)}</b></p>{table * bool(lines)}{notes}</div>"


def _ordered(sheet: Sheet, chosen: list[SheetColumn]) -> list[SheetColumn]:
    """A table that is shown whole keeps its own order."""
    whole = len(chosen) == sheet.n_columns
    return sorted(chosen, key=lambda column: column.place) if whole else chosen


def _notes(sheet: Sheet, chosen: list[SheetColumn]) -> tuple[str, ...]:
    if len(chosen) == sheet.n_columns:
        return sheet.notes
    note = f"Not shown: {counted(sheet.n_columns - len(chosen), 'column')}"
    if sheet.has_shares:
        rest = round(1 - sum(column.share or 0 for column in chosen), 12)
        note += f", with {percent(abs(rest))} of the distance"
    return (f"{note}.", *sheet.notes)


def _html_cells(column: SheetColumn) -> list[str]:
    cells = []
    for line, text in enumerate(column.cells):
        tag, style, tip = "th" if line == 0 else "td", "padding:2px 8px;text-align:right", ""
        if line:
            style += ";white-space:nowrap"
        if line == 1:
            style += ";font-weight:bold;border-bottom:1px solid gray"
        if 0 <= line - 2 < len(column.heat):
            heat = column.heat[line - 2]
            style += f";background:rgba(230,130,30,{0.7 * heat:.2f})"
            tip = f' title="{html.escape(percent(heat))} of this distance"'
        cells.append(f'<{tag} style="{style}"{tip}>{escaped(_clipped(text, 40))}</{tag}>')
    return cells


def _aligned(column: SheetColumn) -> list[str]:
    cells = [_clipped(printable(text), _WIDEST_CELL) for text in column.cells]
    widest = max(map(_width, cells))
    return [" " * (widest - _width(text)) + text for text in cells]


def _clipped(text: str, width: int) -> str:
    if _width(text[: 4 * width]) <= width:
        return text
    text = text[:width]
    while _width(text) > width - 3:
        text = text[:-1]
    return f"{text}..."


def _width(text: str) -> int:
    """Count terminal cells: a Chinese character takes two, and a combining accent none."""
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in spacing)
