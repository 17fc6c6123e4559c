"""Draws each suite of a results.json as SUITE.svg beside it: python bench/chart.py results.json"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams, ticker
from matplotlib.figure import Figure

COLOURS = ("#2f6db5", "#e08a1e", "#4d9a5b")


def _figure(title: str, speedups: dict[str, dict[str, float]], machine: str) -> Any:
    cases = list(dict.fromkeys(case for ratios in speedups.values() for case in ratios))
    figure = Figure(figsize=(8, 1.4 + 0.24 * len(cases) * len(speedups)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(speedups)
    for series, (name, ratios) in enumerate(speedups.items()):
        rows = [cases.index(case) - 0.4 + height * (series + 0.5) for case in ratios]
        bars = axes.barh(rows, [r - 1 for r in ratios.values()], height, left=1, color=COLOURS[series], label=name)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3, fontsize=8)
    every = [1, *(ratio for ratios in speedups.values() for ratio in ratios.values())]
    axes.set_xscale("log", base=2)
    axes.set(xlim=(min(every) / 1.3, max(every) * 1.3), ylim=(len(cases) - 0.5, -0.5), title=title)
    axes.set_xlabel(f"speed relative to the fastest peer\n{machine}", fontsize=9)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%gx"))
    axes.set_yticks(range(len(cases)), cases, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    if len(speedups) > 1:
        figure.legend(loc="outside lower center", ncols=len(speedups), frameon=False)
    return figure


def draw(results: Path) -> None:
    data = json.loads(results.read_text())
    rcParams["svg.fonttype"] = "none"
    for suite in data["suites"]:
        if suite["speedups"]:
            _figure(suite["title"], suite["speedups"], data["machine"]).savefig(
                results.with_name(f"{suite['name']}.svg")
            )


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
