"""Draws docs/performance.svg from the tables of docs/performance.md that have a speed-up."""

from __future__ import annotations

import itertools
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PANELS = {
    "On the GPU": "H100, beside torch.compile as a CUDA graph",
    "On the CPU": "Two CPU cores, beside ONNX Runtime",
}


def speedups(section: str) -> dict[str, float]:
    """By each row's first cell."""
    found: dict[str, float] = {}
    for is_table, lines in itertools.groupby(section.splitlines(), lambda line: line[:1] == "|"):
        rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
        if is_table and "Speed-up" in rows[0]:
            column = rows[0].index("Speed-up")
            found |= {row[0]: float(row[column].removesuffix("x")) for row in rows[2:]}
    return found


def main() -> None:
    sections = {part.partition("\n")[0]: part for part in PAGE.read_text().split("\n## ")}
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    for position, (heading, title) in enumerate(PANELS.items(), 1):
        ratios = speedups(sections[heading])
        axes = figure.add_subplot(1, len(PANELS), position)
        bars = axes.barh([*ratios], [*ratios.values()], color="#3b78b5")
        axes.bar_label(bars, fmt="%.2fx", label_type="center", color="white")
        axes.axvline(1, color="#c0392b", linewidth=1, zorder=0)
        axes.set(title=title, xlabel="Speed-up (the red line is the peer)")
        axes.margins(y=0.01)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and equal figures give an equal file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "snugrt"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
