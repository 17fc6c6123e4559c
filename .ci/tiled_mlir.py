"""The conformance runner's --tiled-mlir, with the oracle called in this process: tiled_mlir.py SUITE ARGUMENT...

The runner calls the oracle over a thousand times, and starting Python for each call costs a third of the whole.
"""

import io
import sys
import threading
from importlib.machinery import SourceFileLoader
from pathlib import Path
from subprocess import CompletedProcess
from types import ModuleType
from typing import Any


def load(path: Path) -> Any:
    module = ModuleType(path.name)
    module.__file__ = str(path)
    SourceFileLoader(path.name, str(path)).exec_module(module)
    return module


sys.dont_write_bytecode = True
suite = Path(sys.argv.pop(1))
runner, oracle = load(suite / "run"), load(suite / "oracle")
captured = threading.local()
spawn_process = runner.Case.spawn


def print_captured(*values: object, file: object = None) -> None:
    print(*values, file=captured.stderr if file is sys.stderr else captured.stdout)


def spawn(case: Any, command: list[str], redirect: str = "") -> Any:
    if command[0] == case.options.binary:
        return spawn_process(case, command, redirect)
    case.commands.append(" ".join(command).replace(f"{case.work}/", ""))
    captured.stdout, captured.stderr = io.StringIO(), io.StringIO()
    status = oracle.main(command[1:])
    return CompletedProcess(command, status, captured.stdout.getvalue(), captured.stderr.getvalue())


oracle.print, runner.Case.spawn = print_captured, spawn
sys.argv.append("--tiled-mlir")
sys.exit(runner.main())
