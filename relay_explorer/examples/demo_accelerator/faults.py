"""Faults to plant in the accelerator: what each does, and which ops it strikes."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm

_AT_RUN = {
    "wrong": "for (long i = 0; i < {size}; i += 3) {out}[i] = {spoiled};",
    "nan": '{out}[{size} / 2] = __builtin_nanf("");',
    "run-error": 'TVMAPISetLastError("the accelerator raised its error flag");\n  return -1;',
    "run-abort": "abort();",
    "run-segfault": "*(volatile int*)0 = 0;",
    "run-hang": "for (;;) sleep(1);",
    "bad-c": "undeclared_register = 1;",
}
_AT_BUILD = ("build-error", "build-abort", "build-segfault", "build-hang")
KINDS = (*_AT_RUN, *_AT_BUILD)


@dataclass(frozen=True)
class Fault:
    kind: str
    op: str
    where: Mapping[str, Any] = field(default_factory=dict)
    after: str | None = None

    def strikes(self, call: Any, producers: list[str]) -> bool:
        """`producers` are the ops in the same partition whose results the call reads."""
        return (
            call.op.name == self.op
            and (self.after is None or self.after in producers)
            and all(_property(call, name) == _plain(value) for name, value in self.where.items())
        )

    def code(self, out: str, size: int, dtype: str) -> str:
        """The C to put after the op's own. A fault of the build happens here and now."""
        if self.kind == "build-error":
            raise NotImplementedError(f"no tiling of {self.op} fits the scratchpad")
        if self.kind == "build-abort":
            os.abort()
        if self.kind == "build-segfault":
            ctypes.string_at(0)
        while self.kind == "build-hang":
            time.sleep(1)
        if self.kind == "nan" and dtype != "float32":
            raise ValueError(f"{self.op} gives {dtype}, which has no NaN")
        bit = 64 if dtype.endswith("int8") else 4096
        spoiled = f"{out}[i] * 1.5f + 1" if dtype == "float32" else f"{out}[i] ^ {bit}"
        return _AT_RUN[self.kind].format(out=out, size=size, spoiled=spoiled)


planted: list[Fault] = []


def plant(
    kind: str, op: str, *, where: Mapping[str, Any] | None = None, after: str | None = None
) -> None:
    """From the next build on, every `op` has this fault. `KINDS` lists the kinds.

    `where` narrows that to the ops with these attributes; it may also give the result's "shape"
    and the first "operand"'s. With `after`, only an op that
    reads such an op of its own partition has the fault, as when two ops are fused wrongly.
    """
    if kind not in KINDS:
        raise ValueError(f"There is no fault {kind!r}. Choose from: {', '.join(KINDS)}.")
    for name in filter(None, (op, after)):
        if name not in tvm.ir.Op.list_op_names():
            raise ValueError(f"Relay has no op {name!r}.")
    planted.append(Fault(kind, op, dict(where or {}), after))


def mend() -> None:
    """Switches every fault off."""
    planted.clear()


def _property(call: Any, name: str) -> Any:
    if name in ("shape", "operand"):
        return _plain(
            getattr((call if name == "shape" else call.args[0]).checked_type, "shape", ())
        )
    return _plain(getattr(call.attrs, name, None))


def _plain(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array | list | tuple):
        return tuple(map(_plain, value))
    return getattr(value, "value", value)
