"""Recording a build's passes, and running the user's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.errors import ExplorerError
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options
from relay_explorer.graph.recipes import Recipe
from relay_explorer.graph.tensors import Tensor


@dataclass(frozen=True, eq=False)
class SerializedModule:
    """A module on its way out of a child, without its weights. Only `unpack` looks inside.

    Both maps are by any key of the dialect's choice. A constant that no pass touched is
    `Recipe(source=id)`; use one Recipe object for one value, and it travels and is kept once.
    `origins` are the ids, in the graph that went in, that an expression helps to compute.
    """

    module: bytes
    values: Mapping[Any, Recipe]
    origins: Mapping[Any, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Applied:
    """`type_error` is TVM's reason if the module is ill-typed. `same_structure` says that at most
    the values of constants changed. `stock_name` is one of `pass_names` that does the same."""

    serialized: SerializedModule
    type_error: str = ""
    same_structure: bool = False
    stock_name: str = ""


@dataclass(frozen=True)
class PassRun:
    """`serialized` is None if the pass changed nothing. `optional` says that `disabled_pass` can
    switch it off, and `note` how its time differs from that in a plain build."""

    name: str
    seconds: float
    serialized: SerializedModule | None
    optional: bool = True
    note: str = ""


@dataclass(frozen=True)
class RunningPass:
    """A pass that no other pass called. `run` counts from 1 among those of its name.

    A pass that `wraps` TIR passes is reported again between them.
    """

    name: str
    run: int
    on_tir: bool
    wraps: bool = False
    schedules: bool = False


@dataclass(frozen=True)
class Recording:
    """`start` is the module that the first pass got. `problem` is why the passes ended early.

    With `cached_times`, every pass may have taken less time than in a plain build.
    """

    start: SerializedModule
    runs: Sequence[PassRun]
    problem: ExplorerError | None = None
    cached_times: bool = False


@dataclass(frozen=True)
class PluginKit:
    """How to compile against this TVM. `library` is what to link with, and `flags` the rest.

    `include_dirs` may lack all but the runtime's headers; `headers_advice` says how to get more.
    """

    version: str
    library: Path
    include_dirs: tuple[Path, ...]
    flags: tuple[str, ...]
    headers_advice: str
    registrar: str = "TVM_REGISTER_GLOBAL"
    """What registers a global function in C++."""


class Passes(Protocol):
    @in_child
    def record(
        self,
        graph: Graph,
        options: Options,
        exact: bool,
        progress: Callable[[str], None],
        memory: dict[Any, Any] | None = None,
    ) -> Recording:
        """The build's graph passes, in order. `exact` forbids the build's shortcuts.

        Given a build's `memory`, it may also take the shortcuts that change every pass's time.
        """

    @in_child
    def run(
        self, graph: Graph, passes: Sequence[Any], options: Options, in_target: bool = True
    ) -> Applied:
        """Each is one of `pass_names`, or anything that `ex.apply` takes.

        They get the module that `write` gives, so params stay parameters. With `in_target`, the
        options' target is entered.
        """

    def unpack(
        self, serialized: SerializedModule, tensor: Callable[[Recipe], Tensor]
    ) -> tuple[Graph, dict[str, tuple[str, ...]]]:
        """The graph as `read` gives it with no params, and by id the origins that are known."""

    def pass_names(self) -> list[str]:
        """TVM's own passes that need no argument."""

    def is_pass(self, candidate: object) -> bool:
        """Whether it is a pass, mutator, visitor or pattern callback, or a class of them."""

    @in_child
    def watch(self, listener: Callable[[RunningPass | None], None]) -> None:
        """From now on, builds call `listener` as a pass starts, and with None as it ends."""

    def is_known(self, name: str) -> bool:
        """Whether TVM has a graph pass or TIR pass of this name."""

    def is_optional(self, name: str, graph: Graph, options: Options) -> bool:
        """Whether the graph can be built without this graph pass or TIR pass."""

    def without(self, options: Options, names: Collection[str]) -> Options:
        """The options with these optional passes switched off."""

    def unoptimized(self, options: Options) -> Options | None:
        """The same passes, with less of LLVM's optimizer. None if that would save nothing."""

    def shorter_pipelines(self, options: Options) -> list[tuple[str, Options]]:
        """The user's pipeline with none of its passes, then up to each one, with that one's name.

        Empty unless it is a sequence of passes.
        """

    def as_written(self, graph: Graph, options: Options) -> list[Options]:
        """Options that build each op by itself on this CPU. Later ones let more passes help."""

    def plugin_kit(self) -> PluginKit: ...

    @in_child
    def load_plugin(self, path: Path) -> Mapping[str, Callable[..., Any]]:
        """Loads a library with every symbol resolved; gives the globals that it registered.

        Raises OSError with the loader's own message.
        """
