"""The README's chart: how many times as fast as the peer each headline benchmark is."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

# Rows whose names start with one of these.
_HEADLINES = ("GPT-2", "SmolLM2", "ResNet", "U-Net", "LSTM", "Matmul", "A chain", "An MLP")
_TIME_UNITS = ("ms", "µs")


def draw(sections: dict[str, Any], path: Path) -> None:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        print("no chart was drawn: that needs matplotlib", file=sys.stderr)
        return
    speeds = {
        row["name"]: row["peer"] / row["ours"] if row["unit"] in _TIME_UNITS else row["ours"] / row["peer"]
        for section in sections.values()
        for row in section["rows"]
        if row["name"].startswith(_HEADLINES) and row["peer"]
    }
    if not speeds:
        return
    figure = Figure(figsize=(10, 1.1 + 0.3 * len(speeds)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if speed >= 1 else "#c9853a" for speed in speeds.values()]
    bars = axes.barh(list(speeds), list(speeds.values()), color=colours)
    axes.bar_label(bars, fmt="%.2f×", padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="#444444", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed relative to the peer; more is better")
    figure.suptitle("wgtensor beside " + " and ".join(sorted({section["peer"] for section in sections.values()})))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "wgtensor"}):
        figure.savefig(path, metadata={"Date": None})
