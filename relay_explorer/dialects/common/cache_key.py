"""The key under which a kernel is reused in memory: the options' fingerprint and its identity.

It holds only within one `Environment`. Each dialect's build/cache_key.py supplies the identity, and
its own part of the fingerprint. The key on disk is in machine_code.py.
"""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tvm

from relay_explorer.dialects.common import tuning
from relay_explorer.graph import deployment
from relay_explorer.graph.plan import Options

_kept: dict[int, object] = {}  # alive, so that no other object gets one of these ids


def kernel_key(fingerprint: str, identity: str) -> str:
    return hashlib.sha256((fingerprint + identity).encode()).hexdigest()


def symbol(key: str) -> str:
    """A cached kernel is named after its key, so it stays valid when edits renumber kernels."""
    return f"k{key[:16]}"


def hash_options(options: Options, *facts: object) -> str:
    """`facts` come from the dialect: its TVM build, the resolved targets, any tuning records."""
    config = _described(options.config)
    parts = (options.opt_level, config, sorted(options.disabled_pass), options.remote, facts)
    instruments = [tuning.serial(instrument) for instrument in options.instruments]
    setup = (
        _described(options.pipeline or ()),
        options.required_pass,
        instruments,
        tuning.fingerprint(options),
        options.unscheduled,
        options.unoptimized,
        options.skipped_pass,
        deployment.text(options.executor),
        deployment.text(options.runtime),
    )
    return hashlib.sha256(repr((parts, setup)).encode()).hexdigest()


@cache
def tvm_build(library: Path) -> tuple[object, ...]:
    """Read once, since the process keeps its TVM even if that is rebuilt on disk."""
    stat = library.stat()
    return tvm.__version__, tvm.__file__, stat.st_size, stat.st_mtime_ns, platform.machine()


def is_repeatable(options: Options) -> bool:
    """False if the configuration holds the user's code, such as an added lowering pass."""
    return all(map(_is_plain, options.config.values()))


def _described(value: Any) -> object:
    """By content, since a list may be changed in place. Code has no content that can be read."""
    if isinstance(value, Mapping):
        return sorted((str(key), _described(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if _is_plain(value):
        return value
    return "object", id(_kept.setdefault(id(value), value))


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str)


def is_plain_llvm(target: tvm.target.Target) -> bool:
    """Only such a target's kernels are compiled one by one, and cached."""
    return target.kind.name == "llvm" and (target.host is None or str(target.host) == str(target))
