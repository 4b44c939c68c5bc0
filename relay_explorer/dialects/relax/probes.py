"""Values, timings and C out of a build, for Relax."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tvm

from relay_explorer.dialects.relax import portable, watching
from relay_explorer.graph.plan import Held, Options


class RelaxProbes:
    watch = staticmethod(watching.watch)
    c_kernels = staticmethod(portable.c_kernels)

    def in_own_layout(self, array: np.ndarray, held: Held) -> np.ndarray:
        return array  # the default pipeline changes no layout

    def portable_options(self, options: Options) -> Options:
        if tvm.runtime.enabled("llvm"):
            return replace(options, target="llvm", remote=None)
        config = {**options.config, "tirx.disable_vectorize": True}
        return replace(options, target="c", remote=None, config=config)
