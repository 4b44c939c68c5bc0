"""Build options as TVM takes them, and a fingerprint of all that a kernel depends on."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Sequence
from functools import cache
from typing import Any

import tvm
from tvm import auto_scheduler, autotvm
from tvm._ffi.base import _LIB

from relay_explorer.dialects.native import tvm_reason
from relay_explorer.errors import BuildError
from relay_explorer.graph.plan import Options

_FORMAT = 2  # of cached kernels
_REWRITING_CONFIG = ("relay.backend.use_", "relay.FuseOps.link_params", "relay.fallback_device")


def targets(options: Options) -> list[Any]:
    return list(tvm.target.Target.canon_multi_target_and_host(options.target))


def pass_context(options: Options, instruments: Sequence[Any] = (), /, **config: Any) -> Any:
    return tvm.transform.PassContext(
        opt_level=options.opt_level,
        disabled_pass=list(options.disabled_pass),
        config={**options.config, **config},
        instruments=list(instruments),
    )


def check(options: Options) -> None:
    if type(options.opt_level) is not int or not 0 <= options.opt_level <= 4:
        raise BuildError(f"opt_level must be 0, 1, 2, 3 or 4, not {options.opt_level!r}.")
    try:
        targets(options)
    except Exception as problem:
        raise BuildError(
            f"TVM does not know the target {options.target!r}: {tvm_reason(problem)}", str(problem)
        ) from None
    try:
        pass_context(options)
    except Exception as problem:
        reason = tvm_reason(problem).partition(" candidates are")[0]
        raise BuildError(f"TVM refuses the pass configuration: {reason}", str(problem)) from None


def builds_by_kernel(options: Options) -> bool:
    """Whether a kernel compiled alone is the kernel that a whole build would make."""
    target, *others = targets(options)
    return (
        target.kind.name == "llvm"
        and not others
        and (target.host is None or str(target.host) == str(target))
        and not any(key.startswith(_REWRITING_CONFIG) for key in options.config)
        and os.environ.get("TOPHUB_LOCATION", "NONE") == "NONE"
        and _tuning_records() is not None
    )


def is_cacheable(options: Options) -> bool:
    """Not if the configuration holds the user's own code, as `tir.add_lower_pass` does."""
    return all(map(_is_plain, options.config.values()))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str)


def fingerprint(options: Options) -> str:
    config = [(k, v if _is_plain(v) else id(v)) for k, v in sorted(options.config.items())]
    tuning = _tuning_records()
    parts = (
        _tvm_build(),
        [(str(target), str(target.host)) for target in targets(options)],
        options.opt_level,
        config,
        sorted(options.disabled_pass),
        options.remote,
        id(autotvm.DispatchContext.current) if tuning is None else tuning,
        id(auto_scheduler.DispatchContext.current) if _uses_other_tuner(options) else None,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _uses_other_tuner(options: Options) -> bool:
    return any(key.startswith("relay.backend.use_") for key in options.config)


@cache
def _tvm_build() -> tuple[Any, ...]:
    library = os.stat(_LIB._name)
    where = os.path.dirname(tvm.__file__)
    return _FORMAT, tvm.__version__, where, library.st_size, library.st_mtime_ns, platform.machine()


def _tuning_records() -> list[str] | None:
    """The AutoTVM records in force, or None if they come from a source that cannot be listed."""
    records: list[str] = []
    context = autotvm.DispatchContext.current
    while not isinstance(context, autotvm.FallbackContext):
        if not isinstance(context, autotvm.task.ApplyHistoryBest):
            return None
        for best in (context.best_by_targetkey, context.best_by_model):
            records += [f"{key}{found[0].config.to_json_dict()}" for key, found in best.items()]
        context = context._old_ctx
    return records
