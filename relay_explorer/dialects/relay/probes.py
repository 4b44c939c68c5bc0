"""Values, timings and C out of a build, for Relay."""

from __future__ import annotations

import numpy as np

from relay_explorer.dialects.relay import exact, portable, watching
from relay_explorer.graph.plan import Held


class RelayProbes:
    watch = staticmethod(watching.watch)
    portable_options = staticmethod(portable.portable_options)
    c_kernels = staticmethod(portable.c_kernels)

    def in_own_layout(self, array: np.ndarray, held: Held) -> np.ndarray:
        same = held.stored == held.wanted
        return array if same else exact.convert_layout(array, held.stored, held.wanted)
