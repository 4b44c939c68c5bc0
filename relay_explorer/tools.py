"""What needs no explorer of its own: comparing modules, and making passes out of C++."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from relay_explorer import dialects
from relay_explorer.build.child import Children
from relay_explorer.dialects.protocol import Dialect
from relay_explorer.errors import LoadError, a_or_an
from relay_explorer.explorer import Explorer
from relay_explorer.graph.diff import Diff
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options
from relay_explorer.passes.compiling import compile_plugin
from relay_explorer.passes.plugins import Plugin, existing_file, verified
from relay_explorer.session import Session

_TIMEOUT = 600.0

FilePath = str | os.PathLike[str]


def diff(a: Any, b: Any, *, all_types: bool = False) -> pd.DataFrame:
    """A row for each node that was added, removed or changed from `a` to `b`, by structure.

    Each is an explorer, a module, a function, or a pair of a module and its params. A change of
    type is told where it starts; with `all_types`, also wherever it follows from there.
    """
    dialect = dialects.installed()
    return Diff(_graph(a, dialect), _graph(b, dialect), dialect.attrs, all_types=all_types).table()


def _graph(side: Any, dialect: Dialect) -> Graph:
    if isinstance(side, Explorer):
        return side.graph
    module, params = side if isinstance(side, tuple) and len(side) == 2 else (side, {})
    if not dialect.accepts(module):
        raise LoadError(
            f"Cannot compare {a_or_an(type(module).__name__)}. "
            "Pass a module, or open it with rx.explore first."
        )
    return Session(dialect, dialect.read(module, params or {}), Options(), _TIMEOUT).graph


def load_pass(
    path: FilePath, name: str, *, args: Sequence[Any] = (), timeout: float | None = _TIMEOUT
) -> Plugin:
    """The pass that the library's global function `name` makes, when called with `args`.

    The library is only ever loaded in child processes, so it can be rebuilt and loaded again.
    """
    plugin = Plugin(existing_file(path, "library"), name, tuple(args))
    return verified(plugin, dialects.installed(), Children(timeout))


def compile_pass(
    source_path: FilePath,
    name: str,
    *,
    include_dirs: Sequence[FilePath] | FilePath = (),
    flags: Sequence[str] | str = (),
    args: Sequence[Any] = (),
    timeout: float | None = _TIMEOUT,
) -> Plugin:
    """Compiles one C++ file against the TVM in use, with any extra `flags`; then as `load_pass`."""
    dialect, children = dialects.installed(), Children(timeout)
    return compile_plugin(dialect, children, source_path, name, include_dirs, flags, args)
