"""The job that runs one of the Python package's tests that need a GPU."""

import os
from collections.abc import Iterator
from typing import Any

import pytest

from .jobs import Failed, Skipped, alone, note
from .machine import Machine


class _Plugin:
    def __init__(self) -> None:
        self.reports: list[Any] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        if item.get_closest_marker("alone"):
            with alone():
                yield
        else:
            yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)


def probe(machine: Machine, test: str) -> None:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if machine.is_simulated:
        os.environ["TILEWRIGHT_REHEARSAL"] = "1"
    plugin = _Plugin()
    status = pytest.main([test, "--quiet", "--tb=short", "-p", "no:cacheprovider"], [plugin])
    if status:
        failures = (report.longrepr.reprcrash.message for report in plugin.reports if report.failed)
        raise Failed(next(failures, f"pytest ended with status {int(status)}"))
    if skipped := [report.longrepr[2] for report in plugin.reports if report.skipped]:
        raise Skipped(skipped[0].removeprefix("Skipped: "))
    note(detail="; ".join(f"{k} {v}" for r in plugin.reports if r.when == "call" for k, v in r.user_properties))
