"""Draws docs/performance.svg from the table of peers in docs/performance.md."""

import math
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
COLOURS = {"Shardex": "#0b6e4f", "JAX": "#3b6fd4", "DTensor": "#d9542b", "Heat": "#9a5fc4"}
LEFT, DECADE, TOP, ROW, DECADES = 130, 90, 50, 26, range(-3, 5)


def read_table():
    lines = (DOCS / "performance.md").read_text().split("## Beside the peers")[1].splitlines()
    first = next(at for at, line in enumerate(lines) if line.startswith("|"))
    table = lines[first : lines.index("", first)]
    titles, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in table)
    return [dict(zip(titles, row, strict=True)) for row in rows]


def x_of(milliseconds):
    return LEFT + DECADE * (math.log10(milliseconds) - DECADES[0])


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def dot(x, y, name):
    return f'<circle cx="{x:.1f}" cy="{y}" r="5" fill="{COLOURS[name]}" fill-opacity="0.85"/>'


def line(x1, y1, x2, y2):
    return f'<path d="M{x1:.0f} {y1}L{x2:.0f} {y2}" stroke="#e2e2e2"/>'


rows = read_table()
right, bottom = x_of(10 ** DECADES[-1]), TOP + ROW * len(rows)
parts = [
    f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {right + 30:.0f} {bottom + 30}" '
    'font-family="sans-serif" font-size="13">',
    '<rect width="100%" height="100%" fill="white"/>',
    text(right, 24, "Time on two cores; left is faster", "end"),
]
for at, name in enumerate(COLOURS):
    parts += [dot(LEFT + 90 * at, 20, name), text(LEFT + 90 * at + 10, 24, name)]
for decade in DECADES:
    x, label = x_of(10**decade), f"{10 ** (decade % 3)} {['µs', 'ms', 's'][decade // 3 + 1]}"
    parts += [line(x, TOP - 10, x, bottom), text(x, bottom + 18, label, "middle")]
for at, row in enumerate(rows):
    y = TOP + ROW * at + 4
    parts += [line(LEFT, y, right, y), text(LEFT - 10, y + 4, row["Workload"], "end")]
    parts += [dot(x_of(float(row[name])), y, name) for name in COLOURS if row[name][0].isdigit()]
(DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))
