"""Draws step time and writes against the budget."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

# Middle tones on no background, to be legible on both light and dark pages.
INK, BLUE, ORANGE, GREEN = "#777f89", "#2f81f7", "#d0681c", "#2a9650"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tightfit",
    "font.size": 11,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.markersize": 4,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], INK),
}


@dataclass(frozen=True)
class Point:
    mib: float
    seconds: float
    predicted_seconds: float
    written_mib: float


def draw(name: str, points: list[Point], peer_seconds: float, peer_mib: float, svg: Path) -> None:
    """The last point is the run with no budget, at its peak."""
    mib = [point.mib for point in points]
    with matplotlib.style.context(STYLE):
        figure = Figure(figsize=(7.5, 4.8), layout="constrained")
        time, writes = figure.subplots(2, sharex=True, height_ratios=[5, 2])
        time.plot(mib, [point.seconds for point in points], "o-", color=BLUE, label="Measured")
        predicted = [point.predicted_seconds for point in points]
        time.plot(mib, predicted, "--", color=BLUE, linewidth=1, label="Predicted")
        peer = f"PyTorch, in {peer_mib:,.0f} MiB"
        time.axhline(peer_seconds, color=ORANGE, linestyle=":", label=peer)
        time.set(ylabel="Seconds a step", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=3)

        writes.plot(mib, [point.written_mib for point in points], "o-", color=GREEN, clip_on=False)
        writes.set(ylabel="MiB written\na step", ylim=(0, None), xscale="log")
        writes.set_xlabel(f"Budget for {name}, in MiB")
        # A label too close to the last would run into it.
        room = math.log(mib[-1] / mib[0]) / 16
        ticks = [each for each in mib[:-1] if math.log(mib[-1] / each) > room]
        writes.set_xticks([*ticks, mib[-1]], [*map(str, ticks), f"none\n({mib[-1]:,.0f})"])
        writes.minorticks_off()
        writes.locator_params(axis="y", nbins=4)
        figure.align_ylabels()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=blank)
