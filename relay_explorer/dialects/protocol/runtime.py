"""Running a build, whole or one kernel call at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.graph.input_values import InputFunction
from relay_explorer.graph.plan import BufferValue, Plan
from relay_explorer.graph.types import TensorType


@dataclass(frozen=True)
class Argument:
    """A tensor of one call. `read` copies it, and works only while the call is being observed.

    Tensors with one `address` are in the same memory. A plan with buffers may leave it at 0.
    """

    type: TensorType
    read: Callable[[], np.ndarray]
    address: int = 0


@dataclass(frozen=True)
class Observed:
    """A call that has just returned. `kernel` is as the plan's steps name it."""

    kernel: str
    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    seconds: float = 0.0
    spread: float = 0.0
    """The slowest of the measurements, less the fastest. NaN if there was only one."""


Observer = Callable[[Observed], bool | None]
"""Returns True once it has seen enough. The run may then end early, but need not."""


class Runtime(Protocol):
    WATCHES_REAL_RUN: bool
    """Whether `watch` follows the executor that `run` uses, and does not stand in for it."""

    @in_child
    def run(
        self, plan: Plan, weights: Mapping[str, np.ndarray], inputs: list[np.ndarray]
    ) -> list[np.ndarray]:
        """`inputs` are in the graph's order. Tuples among the outputs are flattened."""

    @in_child
    def watch(
        self,
        plan: Plan,
        weights: Mapping[str, np.ndarray],
        inputs: list[np.ndarray],
        observe: Observer,
        *,
        timed: bool = False,
    ) -> list[np.ndarray] | None:
        """Runs the build, and calls `observe` after each kernel call.

        A plan with buffers reports each of its steps, no-ops too. One without reports the calls
        that this run makes. With `timed`, `seconds` is the typical time of the call, once warm.
        Returns the outputs if the run went to its end on the executor that `run` uses.
        """

    @in_child
    def arguments_from(self, source: InputFunction) -> Any:
        """What the function returns for its build's VM: lists, arrays, and a StateObject for each
        object, with its `path`."""

    def in_own_layout(self, array: np.ndarray, value: BufferValue) -> np.ndarray:
        """A buffer's contents, converted from layout `value.stored` to `value.wanted`."""
