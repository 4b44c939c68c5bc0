"""Build options as TVM takes them, and a fingerprint of all that a kernel depends on."""

from __future__ import annotations

import hashlib
import platform
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tvm
from tvm import relax
from tvm.relax.backend import cpu_generic

from relay_explorer.dialects.native import tvm_reason
from relay_explorer.errors import BuildError
from relay_explorer.graph.plan import Options

_FORMAT = 1  # of cached kernels
_LIST_FLAGS = ("mattr", "keys", "libs", "cl-opt")


def target(options: Options) -> Any:
    return tvm.target.Target(plain_target(options))


def plain_target(options: Options) -> Any:
    given = options.target
    has_flags = isinstance(given, str) and " -" in given and not given.lstrip().startswith("{")
    return _from_flags(given) if has_flags else given


def _from_flags(text: str) -> dict[str, Any]:
    """Today's TVM no longer reads "llvm -mcpu=skylake", which is how most people write a target."""
    kind, *flags = shlex.split(text)
    found: dict[str, Any] = {"kind": kind}
    for flag in flags:
        name, _, value = flag.lstrip("-").partition("=")
        if name in _LIST_FLAGS:
            found[name] = value.split(",")
        else:
            found[name] = int(value) if value.isdigit() else value or True
    return found


def pipeline(chosen: Any) -> Any:
    """The default pipeline, which fuses. TVM names none for the C target, which is a CPU's."""
    if chosen.kind.name == "c":
        return cpu_generic.get_default_pipeline(chosen)
    return relax.get_default_pipeline(chosen)


def pass_context(
    options: Options, instruments: Sequence[Any] = (), config: Mapping[str, Any] | None = None
) -> Any:
    return tvm.transform.PassContext(
        opt_level=options.opt_level,
        disabled_pass=list(options.disabled_pass),
        config={**options.config, **(config or {})},
        instruments=list(instruments),
    )


def check(options: Options) -> None:
    if type(options.opt_level) is not int or not 0 <= options.opt_level <= 4:
        raise BuildError(f"opt_level must be 0, 1, 2, 3 or 4, not {options.opt_level!r}.")
    try:
        pipeline(target(options))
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
    chosen = target(options)
    return chosen.kind.name == "llvm" and (chosen.host is None or str(chosen.host) == str(chosen))


def is_cacheable(options: Options) -> bool:
    """Not if the configuration holds the user's own code, as `tirx.add_lower_pass` does."""
    return all(map(_is_plain, options.config.values()))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str)


def fingerprint(options: Options) -> str:
    config = [(k, v if _is_plain(v) else id(v)) for k, v in sorted(options.config.items())]
    chosen = target(options)
    parts = (
        _tvm_build(),
        (str(chosen), str(chosen.host)),
        options.opt_level,
        config,
        sorted(options.disabled_pass),
        options.remote,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def compiler_library() -> Path:
    """The library that this process has loaded, wherever a source build keeps it."""
    return Path(tvm.base._LOADED_LIBS["tvm_compiler"]._name)


@cache
def _tvm_build() -> tuple[Any, ...]:
    library = compiler_library().stat()
    where = str(Path(tvm.__file__).parent)
    return _FORMAT, tvm.__version__, where, library.st_size, library.st_mtime_ns, platform.machine()
