"""Opening and saving.

Sniffing files, limits, params files, the archive and the check against PyTorch are shared, in
`relay_explorer.sources`. A dialect raises a LoadError for a kind of source that it does not take.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from relay_explorer.graph.nodes import Graph, Node
from relay_explorer.graph.plan import Options, Plan
from relay_explorer.graph.types import TensorType


class Repair(NamedTuple):
    """Something mended or stood in for. `line` counts from 1, in the text as it was given."""

    line: int | None
    what: str


@dataclass(frozen=True)
class Imported:
    """`plan` and `target` are those of a source that was built already."""

    graph: Graph
    repairs: tuple[Repair, ...] = ()
    plan: Plan | None = None
    target: Any = None


def is_stored_apart(node: Node) -> bool:
    """Whether the node's value travels beside the module's JSON, and need not be in it."""
    value = node.value
    return value is not None and (node.kind == "param" or value.placeholder or value.size > 16)


class Sources(Protocol):
    text_hint: str
    """What to paste, in a line, and in `text_example` how that looks."""
    text_example: str

    def to_json(self, graph: Graph) -> str:
        """The graph's module as `tvm.ir.save_json` writes it, even if it is ill-typed.

        This is how a graph leaves a child and enters an archive. `read(from_json(text), params)`
        must give the same nodes in the same `order`: ids and the values that `is_stored_apart`
        are then put back by position, so a `native` must hold no id.
        """

    def from_json(self, text: str) -> Any:
        """What `tvm.ir.save_json` wrote. Text from outside is tried in a child first."""

    def from_text(self, text: str, params: Mapping[str, Any], trust: bool) -> Imported:
        """Child. The dialect's own text, with whatever surrounds it. Runs it only with `trust`."""

    def from_torch(self, model: Any, examples: Mapping[str, Any]) -> Imported:
        """Child. `model` is on the CPU, in eval mode, and may be changed.

        `examples` are the torch tensors that `forward` takes, in order, by the names that the
        graph's inputs must have. The outputs must be in PyTorch's order, tuples and dicts flat.
        """

    def from_onnx(self, model: Any, inputs: Mapping[str, TensorType]) -> Imported:
        """Child. A ModelProto with its external data loaded, and a static type for each input."""

    def from_tflite(self, data: bytes) -> Imported:
        """Child. The bytes of a .tflite file."""

    def is_built(self, source: object) -> bool:
        """Whether `source` is a result of TVM's build, or an executor, for `from_built`."""

    def from_built(self, source: Any, folder: Path) -> Imported:
        """Child. `source` `is_built`, or is the Path of a trusted .so or .tar inside `folder`.

        The folder lives as long as the plan. The plan and the target must pickle.
        """

    def export_library(self, graph: Graph, options: Options, plan: Plan, path: Path) -> None:
        """Child. Writes the .so or .tar, with weights, that `tvm.runtime.load_module` loads."""
