"""The result of a bisection."""

import logging
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relay_explorer.debug import reproducer, subgraphs
from relay_explorer.debug.diagnosis import Diagnosis, Remedy
from relay_explorer.debug.trial_runner import TrialRunner
from relay_explorer.errors import ExplorerError, PluginError
from relay_explorer.graph import isolation, partitions
from relay_explorer.graph.edits.calls import Call
from relay_explorer.graph.nodes import Graph

_log = logging.getLogger(__name__)


class Finding:
    """`kind` is "ok", "mismatch", "build-error", "crash" or "timeout"; `stage` "build" or "run".

    `cause` is "partition", "import", "pass" or "kernel". `partition`, `layer`, `pass_name` and
    `kernel` name what is at fault, or are None. `nodes` are the ids of the ops that fail together,
    `ops` their names, and `node` the one that goes wrong. `module` holds only those ops; on
    `inputs`, it gives `actual` where the reference gives `expected`. `minimal` is false if fewer
    ops might fail too, and `notes` then say why. `remedy`, if any, avoids the fault. `details` is
    what the failing process printed. `custom_check` is true if a check replaced the tolerances.
    `needs` names the user's own code in the build, which the reproducer cannot hold.
    """

    def __init__(self, runner: TrialRunner, diagnosis: Diagnosis) -> None:
        self._session, self._trial, self._diagnosis = runner.session, diagnosis.trial, diagnosis
        trial, graph, model = (
            self._trial,
            self._trial.subgraph.graph,
            diagnosis.graph or runner.graph,
        )
        self._settings = reproducer.settings(runner, trial)
        self._model = model
        self.origin = runner.state.origin
        self.kind, self.stage = trial.kind, trial.stage
        self.message, self.details = trial.message, trial.details
        self.builds, self.minimal = runner.builds, diagnosis.minimal
        self.custom_check = runner.tolerance.check is not None
        self.notes, self.remedy = diagnosis.notes, diagnosis.remedy
        self.pass_name, self.kernel = diagnosis.pass_name, diagnosis.kernel
        self.needs = diagnosis.needs
        failing = [] if self.ok else partitions.in_order(graph)
        self.cause = diagnosis.cause or ("partition" if failing else None)
        self.partitions = tuple(map(partitions.name_of, failing))
        self.partition = self.partitions[-1] if failing else None
        self.backend = failing[-1].backend if failing else None
        ids = [i for partition in failing for i in partitions.ops(graph, partition)]
        ids = [subgraphs.original(model, i) for i in diagnosis.nodes or ids]
        self.nodes = tuple(dict.fromkeys(ids))
        self.ops = tuple(model.nodes[i].op or model.nodes[i].kind for i in self.nodes)
        self.node = diagnosis.node or (self.nodes[-1] if self.nodes and self.located else None)
        self.layer = diagnosis.layer or (self.node and model.nodes[self.node].layer) or None
        if self.cause == "partition" and self.nodes:
            label = f"Move {'it' if len(self.nodes) == 1 else 'them'} to the host"
            self.remedy = Remedy(label, Call("to_host", (list(self.nodes),)))
        self._functions = tuple(partition.id for partition in failing)
        self._backends = sorted({partition.backend for partition in failing})
        self._codegen, self._why_no_codegen = b"", ""
        if failing:  # copy it now: the user may fix the codegen before saving this
            try:
                self._codegen = runner.session.run_in_child(
                    lambda _: runner.session.dialect.byoc.registered_code(self._backends),
                    "Copying the codegen",
                    PluginError,
                )
            except PluginError as failure:
                _log.info("The reproducer will not include the codegen: %s", failure)
                self._why_no_codegen = str(failure) if failure.ending is None else ""

    @property
    def ok(self) -> bool:
        return self.kind == "ok"

    @property
    def located(self) -> bool:
        """Whether `nodes` are at fault, and are not just those of a faulty partition."""
        return self.minimal or len(self.nodes) == 1 or self.cause != "partition"

    @property
    def culprits(self) -> tuple[str, ...]:
        """The ids to mark in the graph: the ops if they are known, else their partitions."""
        return self.nodes if self.located else self._functions

    def marked_in(self, graph: Graph) -> tuple[str, ...]:
        """The `culprits` that this graph has. Those of an earlier or another graph may be gone."""
        own = self._model.nodes
        return tuple(
            i
            for i in self.culprits
            if i in graph.nodes and graph.nodes[i].op == own.get(i, graph.nodes[i]).op
        )

    @property
    def module(self) -> Any:
        return None if self.ok else self._session.dialect.ir.write(self._trial.subgraph.graph)

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        graph, arrays = self._trial.subgraph.graph, self._trial.subgraph.inputs
        return {} if self.ok else {node.name: arrays[node.id].copy() for node in graph.inputs}

    @property
    def expected(self) -> list[np.ndarray] | None:
        return self._copies(self._trial.subgraph.expected)

    @property
    def actual(self) -> list[np.ndarray] | None:
        return self._copies(self._trial.actual)

    def _copies(self, arrays: list[np.ndarray] | None) -> list[np.ndarray] | None:
        return None if self.ok or arrays is None else [array.copy() for array in arrays]

    def files(self, *, codegen: bool = True) -> dict[str, bytes]:
        """Returns the files that `save` would write, by name."""
        if self.ok:
            raise ExplorerError("No fault was found, so there is nothing to reproduce.")
        about = {"summary": repr(self), "backends": self._backends, **self._settings}
        about.update(partition=self.partition, nodes=self.nodes, ops=self.ops, cause=self.cause)
        about.update(pass_name=self.pass_name, layer=self.layer, needs=self.needs)
        files = reproducer.files(self._session, self._trial, about)
        return files | ({"codegen.pickle": self._codegen} if codegen and self._codegen else {})

    def save(self, folder: str | os.PathLike[str], *, codegen: bool = True) -> Path:
        """Writes a reproducer that needs only TVM and NumPy.

        Args:
            folder: Where to write it. An earlier reproducer is replaced, but no other file.
            codegen: Whether to include a codegen registered from Python, and the variables it
                reads.
        Returns: The path of the script.
        Raises: ExplorerError if no fault was found, or the folder cannot be used.
        """
        script = reproducer.write(self.files(codegen=codegen), folder)
        if codegen and self._why_no_codegen:
            advice = "Name its file when you run the script: python reproduce.py my_codegen.py"
            warnings.warn(f"{self._why_no_codegen}\n{advice}", stacklevel=2)
        return script

    @property
    def headline(self) -> str:
        if self.ok:
            return "No fault found"
        if self._diagnosis.headline:
            return self._diagnosis.headline
        if not self.partitions:
            return f"{self.kind} outside the partitions"
        if not self.located:
            return f"{self.kind} somewhere in {' and '.join(self.partitions)}"
        named = [f"{i} ({op})" for i, op in zip(self.nodes[:4], self.ops, strict=False)]
        more = f" and {len(self.nodes) - 4} more ops" * (len(self.nodes) > 4)
        return f"{self.kind} at {', '.join(named)}{more} in {' and '.join(self.partitions)}"

    def __repr__(self) -> str:
        summary = f"{self.headline}, after {self.builds} build{'s' * (self.builds != 1)}."
        if self.cause in (None, "partition"):
            return "\n".join([summary, self.message, *self.notes])
        lines = [f"{self.headline}.", self.message]
        if len(self.nodes) > 1:
            lines.append(f"The ops that show it: {isolation.named(self._model, self.nodes)}.")
        return "\n".join([*lines, *self.notes, *([str(self.remedy)] if self.remedy else [])])
