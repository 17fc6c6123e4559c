"""The Python function that runs a graph: it allocates results, calls programs, and does what is left to PyTorch."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from .sizes import SYMBOLIC, bare_symbol

_VARIABLE = re.compile(r"\bv\d+\b")


class Script:
    """Everything that is not a plain number reaches the text as a name."""

    def __init__(self) -> None:
        self.symbols: dict[Any, str] = {}  # how to get the value of each
        self._globals: dict[str, Any] = {"torch": torch, "math": math}
        self._lines: list[str] = []
        self._variable_count = 0
        self._assigned_symbols: set[Any] = set()

    def variable(self) -> str:
        self._variable_count += 1
        return f"v{self._variable_count}"

    def add(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, expression: str) -> str:
        name = self.variable()
        self.add(f"{name} = {expression}")
        return name

    def learn_symbols(self, name: str, traced: Any) -> None:
        """Notes the symbols that can be read off a variable."""
        places = [(traced, name)]
        if isinstance(traced, torch.Tensor) and traced.layout == torch.strided:
            places = [(size, f"{name}.size({axis})") for axis, size in enumerate(traced.shape)]
            places += [(step, f"{name}.stride({axis})") for axis, step in enumerate(traced.stride())]
            places.append((traced.storage_offset(), f"{name}.storage_offset()"))
        for value, place in places:
            if (symbol := bare_symbol(value)) is not None:
                self.symbols.setdefault(symbol, place)

    def can_compute(self, traced: Any) -> bool:
        return not isinstance(traced, SYMBOLIC) or all(s in self.symbols for s in traced.node.expr.free_symbols)

    def formula(self, formula: Any) -> str:
        for symbol in sorted(formula.free_symbols - self._assigned_symbols, key=str):
            self._assigned_symbols.add(symbol)
            self.add(f"{symbol} = {self.symbols[symbol]}")
        return str(PythonPrinter().doprint(formula))

    def text(self, value: Any, name_of: Callable[[Node], str] = str) -> str:
        if isinstance(value, Node):
            return name_of(value)
        if isinstance(value, SYMBOLIC):
            kind = {torch.SymInt: "", torch.SymFloat: "float", torch.SymBool: "bool"}[type(value)]
            return f"{kind}({self.formula(value.node.expr)})"
        if value is None or type(value) in (int, bool):
            return repr(value)
        if isinstance(value, list | tuple):
            items = "".join(f"{self.text(item, name_of)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.text(key)}: {self.text(item, name_of)}' for key, item in value.items())}}}"
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step), name_of)}"
        self.define(name := self.reserve(), value)
        return name

    def reserve(self) -> str:
        """A name for `define`."""
        self._globals[name := f"g{len(self._globals)}"] = None
        return name

    def define(self, name: str, value: Any) -> None:
        self._globals[name] = value

    def empty_like(self, traced: torch.Tensor) -> str:
        layout = f"{self.text(tuple(traced.shape))}, {self.text(traced.stride())}"
        dtype = self.text(traced.dtype)
        if traced.device.type == "cpu":  # which takes a third of the time of the public function
            return self.assign(f"{self.text(torch._C._dynamo.guards._empty_strided_cpu)}({layout}, {dtype})")
        return self.assign(f"torch.empty_strided({layout}, dtype={dtype}, device={self.text(traced.device)})")

    def function(self) -> Callable[[list[Any]], Any]:
        """Of the list `inputs`. It lets go of each tensor after its last use."""
        lines, seen = self._lines[-1:], set(_VARIABLE.findall(self._lines[-1]))
        for line in reversed(self._lines[:-1]):
            if dead := sorted(set(_VARIABLE.findall(line)) - seen):
                seen.update(dead)
                lines.append(f"del {', '.join(dead)}")
            lines.append(line)
        source = "\n    ".join(["def run(inputs):", *reversed(lines)])
        exec(compile(source, "<tilewright graph>", "exec"), self._globals)
        run: Callable[[list[Any]], Any] = self._globals.pop("run")
        return run
