"""Running a Relay build. Implements `protocol.runtime.Runtime`."""

from typing import Any

import numpy as np

from relay_explorer.dialects.protocol.runtime import Observer
from relay_explorer.dialects.relay.build import layouts
from relay_explorer.dialects.relay.runtime.executor import Arrays, Weights
from relay_explorer.errors import RunError
from relay_explorer.graph.input_values import InputFunction
from relay_explorer.graph.plan import BufferValue, Plan

WATCHES_REAL_RUN = False


def run(plan: Plan, weights: Weights, inputs: Arrays) -> Arrays:
    return plan.program.run(plan, weights, inputs)


def watch(
    plan: Plan, weights: Weights, inputs: Arrays, observe: Observer, *, timed: bool = False
) -> None:
    plan.program.step(plan, weights, inputs, observe, timed)


def arguments_from(source: InputFunction) -> Any:
    raise RunError("`inputs` can be a function only on Relax. Pass arrays, or lists for tuples.")


def in_own_layout(array: np.ndarray, value: BufferValue) -> np.ndarray:
    same = value.stored == value.wanted
    return array if same else layouts.convert(array, value.stored, value.wanted)
