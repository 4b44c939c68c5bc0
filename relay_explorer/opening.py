"""`explore`: from what the user has to an explorer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from relay_explorer import dialects
from relay_explorer.build.inputs import by_id
from relay_explorer.errors import ExplorerError, LoadError
from relay_explorer.explorer import Explorer
from relay_explorer.graph.plan import Options
from relay_explorer.session import Session


def explore(
    source: Any,
    params: Mapping[str, Any] | None = None,
    *,
    inputs: Any = None,
    target: Any = "llvm",
    opt_level: int = 3,
    config: Mapping[str, Any] | None = None,
    disabled_pass: Iterable[str] = (),
    timeout: float | None = 600,
    remote: Any = None,
    trust: bool = False,
) -> Explorer:
    """Opens a module, function or expression. Returns at once, and builds only when asked.

    `inputs` is a dict by name, a sequence in order, or one array; without it, runs use seeded
    random inputs. `timeout` is in seconds, for one build or run.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise LoadError(f"`timeout` must be a positive number of seconds, not {timeout!r}.")
    dialect = dialects.installed()
    if not dialect.accepts(source):
        raise LoadError(f"Cannot open a {type(source).__name__}. Pass a module or a function.")
    session = Session(dialect, dialect.read(source, params or {}), Options(), timeout)
    explorer = Explorer(session, _widget)
    try:
        explorer.set_options(
            target=target, opt_level=opt_level, config=config, disabled_pass=disabled_pass
        )
        if remote is not None:
            session.set_options(replace(session.options, remote=dialect.remote_device(remote)))
    except ExplorerError as problem:
        raise LoadError(str(problem), problem.details) from None
    if inputs is not None:
        session.given_inputs = by_id(inputs, session.graph, session.graph, LoadError)
    return explorer


def _widget(explorer: Explorer) -> Any:
    from relay_explorer.ui.widget import ExplorerWidget  # scripts need no Jupyter

    return ExplorerWidget(explorer)
