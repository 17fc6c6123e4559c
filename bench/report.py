"""Suites of measurements as a Markdown page and as JSON. Both are written again after each case."""

import dataclasses
import datetime
import json
import os
import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cases import Case
from turns import Contestant, Result


@dataclass
class Suite:
    name: str
    title: str
    cases: Sequence[Case]
    contestants: Sequence[Contestant]  # each of ours is compared with the fastest of the peers
    target: str


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} threads"


def _cell(result: Result | None) -> str:
    if not result or result.failure:
        return "failed" if result else ""
    return f"{result.ms:.4g} ±{50 * result.spread:.0f}%" if result.round_ms else "right"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


@dataclass
class Report:
    directory: Path
    suites: Sequence[Suite]
    machine: str
    versions: dict[str, str]
    cold_contestants: Sequence[Contestant] = ()  # the first is compared with the fastest of the peers
    results: dict[str, dict[str, Result]] = field(default_factory=dict)  # by case, then by contestant
    cold: dict[str, dict[str, Result]] = field(default_factory=dict)  # the same, with empty caches

    def add(self, case: Case, results: dict[str, Result]) -> None:
        self.results.setdefault(case.name, {}).update(results)
        cells = (f"{name} {result.failure or _cell(result)}" for name, result in results.items())
        print(f"{case.name}: {', '.join(cells)}", flush=True)
        self.write()

    def speedups(self, suite: Suite) -> dict[str, dict[str, float]]:
        """For each of our contestants and each case, the fastest peer's time over ours."""
        found: dict[str, dict[str, float]] = {c.name: {} for c in suite.contestants if not c.is_peer}
        for case in suite.cases:
            ms = {name: r.ms for name, r in self.results.get(case.name, {}).items() if r.round_ms and not r.failure}
            peers = [ms[c.name] for c in suite.contestants if c.is_peer and c.name in ms]
            for name in found.keys() & ms.keys() if peers else ():
                found[name][case.name] = min(peers) / ms[name]
        return {name: ratios for name, ratios in found.items() if ratios}

    def failures(self) -> list[tuple[str, str, str]]:
        rows = [*self.results.items(), *self.cold.items()]
        return [(case, name, r.failure) for case, results in rows for name, r in results.items() if r.failure]

    def has_own_failure(self) -> bool:
        everyone = [*(c for suite in self.suites for c in suite.contestants), *self.cold_contestants]
        ours = {c.name for c in everyone if not c.is_peer}
        return any(name in ours for _, name, _ in self.failures())

    def _section(self, suite: Suite) -> list[str]:
        names, speedups = [c.name for c in suite.contestants], self.speedups(suite)
        rows = [
            [case.name]
            + [_cell(self.results[case.name].get(name)) for name in names]
            + [f"**{ratios[case.name]:.2f}**" if case.name in ratios else "" for ratios in speedups.values()]
            for case in suite.cases
            if case.name in self.results
        ]
        summary = [
            f"{name}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}x, "
            f"least {min(ratios.values()):.2f}x, over {len(ratios)} of {len(suite.cases)}."
            for name, ratios in speedups.items()
        ]
        header = ["ms", *names, *(f"speed-up of {name}" for name in speedups)]
        return [f"## {suite.title}", table(header, rows), " ".join([*summary, f"Target: {suite.target}."])]

    def _cold_row(self, results: dict[str, Result]) -> list[str]:
        cells = {
            name: "failed" if r.failure else f"{r.first_s:.1f} s, {r.peak_mb - r.idle_mb:.0f} MB"
            for name, r in results.items()
        }
        seconds = {name: r.first_s for name, r in results.items() if not r.failure}
        first = self.cold_contestants[0]
        peers = [seconds[c.name] for c in self.cold_contestants if c.is_peer and c.name in seconds]
        has_ratio = peers and not first.is_peer and first.name in seconds
        speedup = f"**{min(peers) / seconds[first.name]:.1f}**" if has_ratio else ""
        return [*(cells.get(c.name, "") for c in self.cold_contestants), speedup]

    def _cold_section(self) -> list[str]:
        header = ["", *(c.name for c in self.cold_contestants), "speed-up"]
        return [
            "## Time to the first result with empty caches, and the peak of memory that it adds",
            table(header, [[case, *self._cold_row(results)] for case, results in self.cold.items()]),
            "Target: 3x, and less memory than twice the weights plus the live activations.",
        ]

    def markdown(self) -> str:
        blocks = [
            f"# Benchmark on {self.machine}",
            f"{datetime.date.today()}. Times are the median of the turns, ± half their range. "
            "A speed-up is the fastest peer's time over tilewright's.",
            "\n".join(f"- {name}: {version}" for name, version in self.versions.items()),
            *(block for suite in self.suites for block in self._section(suite)),
            *(self._cold_section() if self.cold else ()),
        ]
        if failures := self.failures():
            blocks += ["## Failures", "\n".join(f"- {case}, {name}: `{why}`" for case, name, why in failures)]
        return "\n\n".join(blocks) + "\n"

    def data(self) -> dict[str, Any]:
        suites = [{"name": s.name, "title": s.title, "speedups": self.speedups(s)} for s in self.suites]
        return {"machine": self.machine, "versions": self.versions, "suites": suites} | {
            "results": self.results,
            "cold": self.cold,
        }

    def write(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "results.md").write_text(self.markdown())
        (self.directory / "results.json").write_text(json.dumps(self.data(), indent=1, default=dataclasses.asdict))
