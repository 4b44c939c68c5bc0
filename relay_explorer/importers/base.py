"""An importer's request and result, and running an importer in a child process."""

import importlib.util
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from relay_explorer.archive import packed_graph
from relay_explorer.build.fork_runner import ForkRunner
from relay_explorer.build.inputs import Inputs
from relay_explorer.dialects.protocol import Dialect
from relay_explorer.dialects.protocol.importers import Imported, Repair
from relay_explorer.errors import LoadError
from relay_explorer.graph.edits.calls import Call
from relay_explorer.graph.gc_pause import catch_up
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options, Plan
from relay_explorer.graph.source_model import SourceModel


@dataclass(frozen=True)
class Opened:
    """An imported model.

    `expected` is the source framework's output for `inputs`. `source` computes it later, on any
    inputs and layer by layer. `edits` are to be replayed, and then the last `undone` of them
    undone.
    """

    graph: Graph
    repairs: tuple[Repair, ...] = ()
    options: Options = field(default_factory=Options)
    inputs: Any = None
    plan: Plan | None = None
    expected: list[np.ndarray] | None = None
    source: SourceModel | None = None
    edits: tuple[Call, ...] = ()
    undone: int = 0
    saved_inputs: Mapping[str | None, Inputs] = field(default_factory=dict)
    """An archive's inputs by entry, for after the edits."""
    untrusted: str = ""

    @property
    def is_saved_work(self) -> bool:
        return bool(self.saved_inputs)


@dataclass(frozen=True)
class Request:
    """The arguments of `explore` other than the source."""

    dialect: Dialect
    runner: ForkRunner
    params: Mapping[str, Any]
    inputs: Any
    trust: bool
    dynamic: Any = None

    def read(self, module: Any, params: Mapping[str, Any]) -> Graph:
        return self.dialect.ir.read(module, params, beside=self._infer_beside)

    def _infer_beside(self, job: Callable[[], Any], meanwhile: Callable[[], None]) -> Any:
        def work(started: Callable[[str], None]) -> Any:
            started("")
            return job()

        def wait(_: str) -> None:
            meanwhile()
            catch_up()

        return self.runner.run(work, "Type inference", LoadError, on_progress=wait)

    def imported(
        self, what: str, job: Callable[[], Imported | Opened], *, is_slow: bool = False
    ) -> Opened:
        """Runs `job` in a child process, since it may crash, and returns its result.

        If it `is_slow`, the wait is used for the first, slow reading of TVM's state for builds.
        """

        def wait(_: str) -> None:
            self.dialect.compiler.environment(Options())

        def work(started: Callable[[str], None]) -> tuple[Any, ...]:
            if is_slow:
                started("")
            result, arrays = job(), packed_graph.Arrays()
            if isinstance(result, Imported):
                result = Opened(
                    result.graph,
                    result.repairs,
                    result.options,
                    plan=result.plan,
                    untrusted=result.untrusted,
                )
            packed = packed_graph.pack(self.dialect, result.graph, arrays)
            return replace(result, graph=Graph({}, ())), packed, arrays.items

        opened, packed, arrays = self.runner.run(work, what, LoadError, on_progress=wait)
        return replace(opened, graph=packed_graph.unpack(self.dialect, packed, arrays))

    def require_trust(self, name: str, why: str) -> None:
        if not self.trust:
            raise LoadError(
                f"{name} {why}. If you trust its author, open it with trust=True.", needs="trust"
            )

    def refuse_params(self, name: str, remedy: str = "Change them with `set_constant`.") -> None:
        if self.params:
            raise LoadError(f"{name} has its own weights, and takes no `params`. {remedy}")


def how_to_install(extra: str) -> str:
    """Names this Python, since after `make lab` the shell's `pip` belongs to another one."""
    command = f'{shlex.quote(sys.executable)} -m pip install ".[{extra}]"'
    return f"Run `{command}` in the relay_explorer checkout."


def require_package(name: str, purpose: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise LoadError(f"Opening {purpose} needs the `{name}` package. {how_to_install(name)}")
