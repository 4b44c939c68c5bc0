"""`explore`: from what the user has to an explorer."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from relay_explorer import dialects
from relay_explorer.build.child import Children
from relay_explorer.build.inputs import by_id
from relay_explorer.errors import ExplorerError, LoadError
from relay_explorer.explorer import Explorer
from relay_explorer.graph.bulk import without_collection
from relay_explorer.session import Session
from relay_explorer.sources import checks, pytorch
from relay_explorer.sources.anything import open_source
from relay_explorer.sources.opened import Opened, Request
from relay_explorer.sources.params import as_dict, as_inputs
from relay_explorer.sources.spelling import param_slips

# Defaults that can be told from the same values when given, which override those of saved work.
_LLVM: Any = type("Default", (str,), {})("llvm")
_LEVEL: Any = type("Default", (int,), {})(3)
_NO_PASSES: Any = type("Default", (tuple,), {})()


def explore(
    source: Any = None,
    params: Any = None,
    *,
    inputs: Any = None,
    target: Any = _LLVM,
    opt_level: int = _LEVEL,
    config: Mapping[str, Any] | None = None,
    disabled_pass: Iterable[str] = _NO_PASSES,
    timeout: float | None = 600,
    remote: Any = None,
    trust: bool = False,
) -> Explorer:
    """Opens a model, and builds only when asked. With no source, shows a box to paste into.

    `source` is a module, function or expression; text; a path; a PyTorch or ONNX model; or what
    `relay.build` returned. `params` is a dict, or the path of a .params or .npz file.
    `inputs` is a dict by name, a sequence in order, or one array; without it, runs use seeded
    random inputs. `timeout` is in seconds, for one build or run. `remote` is an RPC device to run
    on. Without `trust`, nothing is opened whose own code would run.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise LoadError(f"`timeout` must be a positive number of seconds, not {timeout!r}.")
    options = {"target": target, "opt_level": opt_level, "disabled_pass": disabled_pass}
    given = {
        k: v for k, v in options.items() if all(v is not d for d in (_LLVM, _LEVEL, _NO_PASSES))
    }
    if source is None:
        from relay_explorer.ui.paste import PasteBox  # scripts need no Jupyter

        kept = {"inputs": inputs, "config": config, "timeout": timeout, "remote": remote}
        box: Any = PasteBox(partial(explore, params=params, **given, **kept), trust)
        return box
    if inputs is None and pytorch.is_model(source) and not isinstance(params, Mapping):
        params, inputs = None, params  # as `torch.jit.trace` takes them
    dialect, inputs = dialects.installed(), as_inputs(inputs)
    request = Request(dialect, Children(timeout), as_dict(params), inputs, trust is True)
    with without_collection():
        opened = open_source(source, request)
        session = Session(dialect, opened.graph, opened.options, timeout)
    explorer = Explorer(session, _widget, _page)
    explorer._repairs = opened.repairs
    try:
        if opened.plan is not None:
            session.builder.adopt(session.graph, session.options, opened.plan)
        explorer.set_options(config=config, **given)
        if remote is not None:
            device = dialect.remote_device(remote, timeout)
            session.set_options(replace(session.options, remote=device))
    except ExplorerError as problem:
        raise LoadError(str(problem), problem.details) from None
    if opened.plan is not None and explorer.plan is opened.plan:
        session.build(to_read=True)  # it only finds the plan, and makes it the last build
    for slip in param_slips(request.params or {}, session.graph):
        warnings.warn(slip, stacklevel=2)
    _prepare_runs(session, opened, inputs)
    _replay(explorer, session, opened)
    return explorer


def _prepare_runs(session: Session, opened: Opened, inputs: Any) -> None:
    graph = session.graph
    if inputs is None or opened.expected is not None:
        inputs = opened.inputs
    if inputs is not None:
        session.given_inputs = by_id(inputs, graph, graph, LoadError)
    checks.watch_placeholders(session)
    checks.watch_misfits(session)
    if opened.expected is not None:
        checks.check_against_torch(session, opened.expected)
        checks.watch_traced_branches(session, opened.repairs)
    if opened.reference is not None:
        checks.check_against_onnx(session, opened.reference)


def _replay(explorer: Explorer, session: Session, opened: Opened) -> None:
    for call in opened.edits:
        try:
            if call.result is None:
                getattr(explorer, call.method)(*call.args, **call.kwargs)
            else:
                graph = session.typed(call.result)
                session.history.push(replace(call, result=graph), graph)
        except (ExplorerError, TypeError, ValueError) as problem:
            raise LoadError(
                f"The saved edit {call.python(brief=True)} cannot be made again: {problem}"
            ) from None
    for _ in range(opened.undone):
        explorer.undo()


def _widget(explorer: Explorer) -> Any:
    from relay_explorer.ui.widget import ExplorerWidget  # scripts need no Jupyter

    return ExplorerWidget(explorer)


def _page(explorer: Explorer, material: Any) -> Iterable[str]:
    from relay_explorer.ui.page.document import page

    return page(explorer, material)
