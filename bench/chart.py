"""Draws the README's chart, docs/speed.svg, from the tables of docs/performance.md."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 370, 135, 110, 34, 46
OURS, PEER, INK = "#1f6feb", "#b6bec8", "#24292f"

Row = dict[str, str]


@dataclass
class Panel:
    title: str
    heading: str
    """The table is the first one after this."""
    ours: list[str]
    peers: list[str]
    """On each side the fastest column counts."""


PANELS = [
    Panel("Two CPU cores, each engine at its fastest", "## CPU", ["int8"], ["fp32 peer", "bf16 peer", "int8 peer"]),
    Panel("The same, each engine at its default", "## CPU", ["fp32"], ["fp32 peer", "bf16 peer"]),
    Panel("H200 at batch 1, against compiled PyTorch", "### The network alone", ["Batch 1"], ["Compiled"]),
]


def table_after(heading: str, page: str) -> list[Row]:
    table = "|" + page.partition(heading + "\n")[2].partition("\n|")[2].partition("\n\n")[0]
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [dict(zip(names, row, strict=True)) for row in rows]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def draw_panel(panel: Panel, rows: list[Row], left: int) -> list[str]:
    """Each pair of bars has a scale of its own."""
    shapes = [text(left, 24, panel.title, ' font-weight="bold" font-size="14"')]
    for number, row in enumerate(rows):
        top = TOP + number * ROW_HEIGHT
        ours, peer = (min((row[name] for name in side), key=float) for side in (panel.ours, panel.peers))
        shapes.append(text(left, top + 16, row["Network"].split()[0]))
        for y, time, colour in (top, ours, OURS), (top + 13, peer, PEER):
            length = BAR_WIDTH * float(time) / max(float(ours), float(peer))
            shapes.append(f'<rect x="{left + LABEL_WIDTH}" y="{y}" width="{length:.0f}" height="12" fill="{colour}"/>')
            who = "nightglass, " if colour == OURS and number == 0 else ""
            shapes.append(text(left + LABEL_WIDTH + length + 5, y + 10, f"{who}{time} ms", ' font-size="11"'))
    return shapes


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    tables = [[row for row in table_after(panel.heading, page) if row[panel.peers[0]]] for panel in PANELS]
    width, height = PANEL_WIDTH * len(PANELS), TOP + ROW_HEIGHT * max(map(len, tables)) + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
    ]
    for number, (panel, rows) in enumerate(zip(PANELS, tables, strict=True)):
        lines += draw_panel(panel, rows, 14 + number * PANEL_WIDTH)
    (DOCS / "speed.svg").write_text("\n".join([*lines, "</svg>", ""]))


if __name__ == "__main__":
    main()
