"""The result of a build, as plain data that a child process can return."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

from relay_explorer.errors import ExplorerError
from relay_explorer.graph.recipes import Recipes
from relay_explorer.graph.replacements import Replacement
from relay_explorer.graph.types import TensorType

NOP = "__nop"
FUSING = "fusing"
"""The name for `Options.pipeline` None, which TVM has none for."""
UNFUSED = "default"
"""TVM's name for the pipeline of `tvm.compile`."""
_BUILT_AS = {"dense": "matmul", "bias_add": "add"}  # ops that a pass may turn into others
Status = Literal["kernel", "folded", "no-op", "removed", "offloaded", "unknown"]


@dataclass(frozen=True)
class Options:
    """The arguments of `relay.build` and its `PassContext`, and the remote device, if any.

    `tuning` holds AutoTVM and auto-scheduler contexts and MetaSchedule databases, outermost first.
    `unscheduled` builds each kernel as the plain loops of its definition, to compare with.
    """

    target: Any = "llvm"
    opt_level: int = 3
    config: Mapping[str, Any] = field(default_factory=dict)
    disabled_pass: tuple[str, ...] = ()
    remote: Any = None
    required_pass: tuple[str, ...] = ()
    instruments: tuple[Any, ...] = ()
    tuning: tuple[Any, ...] = ()
    pipeline: Any = None
    """On Relax, a registered name or a pass. None is the target's default pipeline, which fuses."""
    entry: str | None = None
    """On Relax, the function that is run. None if the module has only one."""
    executor: Any = None
    """On Relay, an `Executor` or its text. None is the graph executor, or the VM where needed."""
    runtime: Any = None
    """On Relay, a `Runtime` or its text. None is the C++ runtime."""
    unscheduled: bool = field(default=False, repr=False, kw_only=True)
    unoptimized: bool = field(default=False, repr=False, kw_only=True)
    """For a search: LLVM leaves the kernels that have little to do at its opt level 0."""
    skipped_pass: tuple[str, ...] = field(default=(), repr=False, kw_only=True)
    """For a search: as `disabled_pass`, which only holds for the members of a Sequential."""


class EnteredTuning(tuple[Any, ...]):
    """Tuning contexts that were entered, not passed. As in TVM, the pass config decides whether a
    build uses them."""


@dataclass(frozen=True)
class Kernel:
    """A compiled function. Its source is available in `languages`; `native` is dialect data."""

    name: str
    backend: str
    languages: tuple[str, ...]
    native: Any = field(default=None, repr=False)
    note: str = ""
    """Why a partition has no emitted source."""
    replacement: Replacement | None = None


@dataclass(frozen=True)
class BufferValue:
    """A buffer holds the value of `node`, once converted from layout `stored` to `wanted`."""

    node: str
    stored: str = ""
    wanted: str = ""


@dataclass(frozen=True)
class Buffer:
    """One tensor of a run. Buffers with one `storage` share their memory.

    With USMP, it lies at `offset` bytes in `pool`, as does a kernel's own "scratch" memory.
    """

    name: str
    role: Literal["input", "weight", "value", "scratch"]
    type: TensorType
    storage: int
    holds: tuple[BufferValue, ...] = ()
    pool: str = ""
    offset: int | None = None


@dataclass(frozen=True)
class Footprint:
    """An AOT build's needs in bytes. `pools` divides the `workspace`, by name, under USMP.

    `kernel_workspace` is the most that a kernel allocates for itself, on top of `workspace`.
    """

    weights: int
    workspace: int
    kernel_workspace: int = 0
    pools: Mapping[str, int] = field(default_factory=dict)
    inputs_outputs: int | None = None
    """Set where the plan has no buffers to count them from."""


class Pattern(IntEnum):
    """TVM's OpPatternKind, which decides what an op may be fused with."""

    elementwise = 0
    broadcast = 1
    injective = 2
    reduction = 3
    output_fusable = 4
    tuple = 7
    opaque = 8


class Part(NamedTuple):
    """An op as fusion saw it, and the graph's `nodes` that it came from.

    `pattern` is a `Pattern`, if known. On Relax, `loop_nests` counts those that it adds to the TIR.
    """

    op: str
    nodes: tuple[str, ...]
    pattern: int | None = None
    loop_nests: int = 1
    in_dataflow: bool = True


@dataclass(frozen=True)
class Step:
    """One kernel call. `after` lists the steps whose results it reads.

    `inputs`, `outputs` and `scratch` index `Plan.buffers`. The VM has none until it runs.
    """

    kernel: str
    nodes: tuple[str, ...]
    after: tuple[int, ...] = ()
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    parts: tuple[Part, ...] = field(default=(), compare=False, repr=False)
    scratch: tuple[int, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Plan:
    """A build's kernels, calls and buffers. `status` covers every op; `program` is dialect data.

    `problem` is set if the plan can be inspected but not run, as with a missing codegen.
    `reusable` is false if the build ran user code whose output may differ next time.
    `digest` then identifies that output.
    `note` is a few words for the status line.
    """

    executor: Literal["graph", "vm", "aot"]
    kernels: Mapping[str, Kernel]
    steps: tuple[Step, ...]
    status: Mapping[str, Status]
    buffers: tuple[Buffer, ...] = ()
    outputs: tuple[int, ...] = ()
    recipes: Recipes = field(default_factory=Recipes)
    program: Any = None
    problem: ExplorerError | None = None
    compiled: tuple[str, ...] = ()
    reusable: bool = True
    note: str = ""
    digest: str = ""
    other_steps: tuple[Step, ...] = ()
    """The kernel calls of the other entries, with no buffers."""
    main: Kernel | None = None
    """The generated function that calls the kernels, in an AOT build."""
    footprint: Footprint | None = None
    runs_on_host: bool = False
    """Whether a build for this machine gives the outputs, if this one cannot run here."""
    caveat: str = ""
    """A known fault of the generated code, which every run warns of."""

    @cached_property
    def steps_of(self) -> Mapping[str, tuple[int, ...]]:
        """The steps that compute a part of each node."""
        steps: dict[str, tuple[int, ...]] = {}
        for index, step in enumerate(self.steps):
            for node in step.nodes:
                steps[node] = (*steps.get(node, ()), index)
        return steps

    @property
    def replacements(self) -> set[Replacement]:
        """Those of the graph's that this build uses."""
        return {kernel.replacement for kernel in self.kernels.values() if kernel.replacement}

    def with_note(self, note: str) -> "Plan":
        """A copy with `note` after the notes that it has."""
        return replace(self, note=" · ".join(filter(None, [self.note, note])))

    def main_step(self, node_id: str, op: str) -> int | None:
        """The step that does the node's main computation, if it is spread over several."""
        steps = self.steps_of.get(node_id, ())
        candidates = [i for i in steps if self.steps[i].kernel != NOP] or list(steps)
        name = op.rpartition(".")[2]
        names = (name, _BUILT_AS.get(name, name))
        named = [i for i in candidates if any(n in self.steps[i].kernel for n in names)]
        return (named or candidates)[-1] if candidates else None


@dataclass(frozen=True)
class Report:
    """What `rebuild` did: the names of the kernels that it `compiled` and `reused`."""

    seconds: float
    compiled: tuple[str, ...]
    reused: tuple[str, ...]

    def __repr__(self) -> str:
        count = len(self.compiled)
        return (
            f"built in {self.seconds:.1f} s · {count} kernel{'s' * (count != 1)} compiled, "
            f"{len(self.reused)} reused"
        )
