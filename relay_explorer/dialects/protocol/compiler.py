"""Building a graph, and the code and libraries that come out of a build."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Kernel, Options, Plan


@dataclass(frozen=True)
class Environment:
    """The state of TVM in this process: its registries, and its Python in memory.

    A result may be reused only under an equal `stamp`. `user_code` names a function of the user's
    that a build may call, if there is one. It may read anything, so then nothing is reused.
    """

    stamp: str
    user_code: str = ""


@dataclass(frozen=True)
class LoweredKernel:
    """`compile` makes the kernel's cache entry. `key` covers all that is in it, or is None."""

    key: str | None
    compile: Callable[[], bytes]
    machine_code: Callable[[bytes], bytes]
    """Reads it from an entry."""


Jobs = Mapping[str, Callable[[], LoweredKernel]]
"""What lowers each kernel, by a key for its function and the options."""


class BuildContext(Protocol):
    """What a build may use, inside its child process. `fresh` forbids caches and shortcuts."""

    folder: Path
    fresh: bool
    memory: dict[Any, Any]
    """Small, picklable results that this explorer's builds keep for its later ones."""
    wanted: str
    """The id of an op whose kernel the user is waiting to read, or ""."""
    runs_next: bool
    """Whether the plan is only for one run, in this process. It then needs no `kernels`."""

    def progress(self, message: str) -> None: ...

    def deliver(self, kernel: Kernel) -> None:
        """Hands over the `wanted` kernel, exactly as the plan will have it. This is optional."""

    def renew(self, jobs: Callable[[], Jobs]) -> None:
        """If the user asked for a fresh build, replaces these kernels' wrong cache entries."""

    def start(self, jobs: Jobs) -> None:
        """Begins repeatable jobs on other cores. `compile` takes those that it is also given."""

    def guess(self, jobs: Callable[[], Jobs]) -> None:
        """As `start`, but `jobs` is called on the other core too, and only the first few begin."""

    def batches(self, jobs: Jobs, *, repeatable: bool) -> Iterator[dict[str, bytes]]:
        """Begins the jobs on all cores, in order, and gives their entries a few at a time.

        Only if `runs_next`: the run then takes the entries as it needs them.
        """

    def compile(self, jobs: Jobs, *, repeatable: bool = True) -> tuple[dict[str, bytes], set[str]]:
        """Each job's cache entry, and the jobs whose entry had to be compiled, in parallel.

        A `repeatable` job is skipped if one with its key has run in the same `Environment`.
        """


@dataclass(frozen=True)
class CKernels:
    """C11 that needs libm alone, and no heap.

    Each kernel is a function of the kernel's name, with a pointer for each input and then each
    output. `declarations` has their prototypes, and `scratch` the bytes that they share.
    """

    source: str
    declarations: Mapping[str, str]
    scratch: int = 0


@dataclass(frozen=True)
class PlainBuild:
    """TVM's own build of a graph, beside a plan of the explorer's.

    `calls` are its kernels' names in order, and `explorer_calls` the plan's, listed the same way.
    `run` takes the inputs in the graph's order. `other_tir` names the kernels whose TIR differs.
    """

    calls: Sequence[str]
    explorer_calls: Sequence[str]
    run: Callable[[list[np.ndarray]], Sequence[np.ndarray]]
    other_tir: Sequence[str] = ()


@dataclass(frozen=True)
class TuningFiles:
    """Tuning records in their tuner's own format: a text for each file name."""

    texts: Mapping[str, str]


@dataclass(frozen=True)
class TuningInfo:
    """`records` is None if the context is code. `switch` is its key in the pass config, if any."""

    context: Any
    tuner: str
    records: int | None
    switch: str
    lacking: str = ""
    """What keeps builds from using it, if anything."""


class Compiler(Protocol):
    def check_options(self, options: Options) -> None:
        """Raises BuildError for a target or configuration that TVM does not know."""

    def module_options(self, graph: Graph, target: Any) -> dict[str, Any]:
        """The fields of `Options` that the module's own attributes ask for."""

    def pipeline_names(self) -> list[str]:
        """What `Options.pipeline` can name. Empty if the dialect has no such option."""

    def current_options(self) -> dict[str, Any]:
        """The fields of `Options` that the contexts entered on this thread supply."""

    def context(self, options: Options) -> AbstractContextManager[None]:
        """Enters the whole set-up: the tuning contexts, the PassContext and the Target."""

    def describe_tuning(self, options: Options) -> list[TuningInfo]:
        """The tuning contexts in force. Raises BuildError if the options hold anything else."""

    def load_tuning(self, source: str | os.PathLike[str] | TuningFiles) -> Any:
        """The context for a log or a database's folder. Raises BuildError if it is neither."""

    def tuning_files(self, context: Any) -> TuningFiles | None:
        """What `load_tuning` makes the same context from. None if it is code, or is empty."""

    def fingerprint(self, options: Options) -> str:
        """Changes whenever the same graph might build differently: options, tuning, TVM itself."""

    def environment(self, options: Options) -> Environment:
        """Reads TVM's state anew, which takes a few hundredths of a second."""

    def warm_up(self) -> None:
        """Does once, in this process, what every building child would otherwise repeat."""

    @in_child
    def build(self, graph: Graph, options: Options, build_context: BuildContext) -> Plan:
        """Compiles the graph. Files that the plan needs go in `build_context.folder`."""

    @in_child
    def plain_build(self, graph: Graph, options: Options, plan: Plan, folder: Path) -> PlainBuild:
        """Builds as a user would without the explorer, for the executor of `plan`."""

    @in_child
    def source(self, plan: Plan, kernels: list[Kernel], lang: str, options: Options) -> str:
        """These kernels' code, without the rest of the library."""

    def portable_options(self, options: Options) -> Options:
        """These options, but for this machine's CPU and with nothing that C cannot express."""

    @in_child
    def c_kernels(self, plan: Plan, options: Options) -> CKernels:
        """For a plan with buffers. Raises BuildError naming what C cannot express."""

    @in_child
    def export_library(self, graph: Graph, options: Options, plan: Plan, path: Path) -> None:
        """Writes the .so or .tar, with weights, that `tvm.runtime.load_module` loads."""
