"""Running a Relax build. Implements `protocol.runtime.Runtime`."""
# ruff: noqa: F401

import numpy as np

from relay_explorer.dialects.relax.runtime.program import arguments_from, run
from relay_explorer.dialects.relax.runtime.stepping import watch
from relay_explorer.graph.plan import BufferValue

WATCHES_REAL_RUN = True


def in_own_layout(array: np.ndarray, value: BufferValue) -> np.ndarray:
    return array  # the default pipeline changes no layout
