"""All in this process, besides the options, that can change a build: TVM's registries and Python.

It is read anew before anything is reused, in a few hundredths of a second. Nothing is intercepted,
so a change is seen whether Python or a C++ library made it.
"""

import ctypes
import gc
import hashlib
import logging
import marshal
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import tvm

from relay_explorer.dialects.common.python_state import PythonState, tvm_modules
from relay_explorer.dialects.protocol.compiler import Environment
from relay_explorer.graph.gc_pause import without_collection

_log = logging.getLogger(__name__)
_NO_BACK_REFERENCES = 2  # the version of marshal in which equal values give equal bytes
_VARIABLES = ("TVM_", "TOPHUB_")
_EXTERNAL_CODEGENS = ("relay.ext.", "relax.ext.")  # called again in every build


class Registries(Hashable, Protocol):
    """Each dialect's internals/registries.py. Objects are addresses, which are never reused."""

    def global_functions(self) -> dict[str, int]:
        """By name."""

    def op_attributes(self, targets: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """The values of all that builds for these targets look up, and the functions among them."""

    def ops_with(self, key: str) -> list[Any]:
        """The ops that have this attribute."""

    def function_address(self, value: object) -> int:
        """0 unless `value` is a packed function."""

    def callback_address(self, function: int) -> int:
        """The `id` of the Python object that a packed function calls, or 0 if it is native."""

    def code_address(self, function: int) -> int:
        """Of the machine code that a packed function starts in."""

    def packed(self, callback: Any) -> Any:
        """A packed function that calls `callback`."""


def intrinsic_keys(targets: Sequence[Any]) -> list[str]:
    """The attributes of TIR's ops that lowering reads."""
    kinds = {"default", "llvm", "llvm.aarch64", *(str(target.kind.name) for target in targets)}
    kinds.update(str(target.host.kind.name) for target in targets if target.host is not None)
    rules = (f"{kind}.{rule}" for kind in kinds for rule in ("FLowerIntrinsic", "FLegalize"))
    return ["TCallEffectKind", "TGlobalSymbol", "TVectorizable", *sorted(rules)]


def words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


@dataclass(frozen=True)
class _Walk:
    """What was found from these functions. It holds until they or TVM's Python change."""

    global_functions: Mapping[str, int]
    attribute_functions: list[int]
    python: PythonState
    digest: str
    user_code: str


class EnvironmentReader:
    """Takes no lock, so any thread or forked child may call `read`."""

    def __init__(self, registries: Registries) -> None:
        self._registries = registries
        self._callbacks: dict[int, object] = {}
        self._walk: _Walk | None = None

    def read(self, targets: Sequence[Any]) -> Environment:
        try:
            return self._read(targets)
        except Exception:
            _log.info("TVM's state cannot be read, so nothing is reused", exc_info=True)
            return Environment("", "a TVM whose state cannot be read")

    def _read(self, targets: Sequence[Any]) -> Environment:
        functions = self._registries.global_functions()
        functions = {n: at for n, at in functions.items() if not n.startswith(_EXTERNAL_CODEGENS)}
        values, attributes = self._registries.op_attributes(targets)
        walk = self._walk
        if not (
            walk
            and (walk.global_functions, walk.attribute_functions) == (functions, attributes)
            and walk.python.is_current()
        ):
            with without_collection():
                walk = self._walk = self._new_walk(functions, attributes)
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
        stamp = _digest(walk.digest, values, variables, _edited_files())
        return Environment(stamp, walk.user_code)

    def _new_walk(self, functions: dict[str, int], attributes: list[int]) -> _Walk:
        registries = self._registries
        # A function outside TVM's namespaces is one that TVM never looks up.
        native = (name for name, at in functions.items() if not registries.callback_address(at))
        namespaces = ("tvm", *{name.partition(".")[0] + "." for name in native})
        used = {name: at for name, at in functions.items() if name.startswith(namespaces)}
        called = [*used.values(), *attributes]
        probe = registries.function_address(_probe(registries))
        self._resolve([*called, probe])  # together, since each search goes through all objects
        python = PythonState(self._resolve(called), self._callback_of)
        digest = _digest(sorted(used.items()), hash(python.patches))
        user_code = min(python.user_code, default="") or self._check_layout()
        return _Walk(functions, attributes, python, digest, user_code)

    def _callback_of(self, value: object) -> object:
        address = self._registries.function_address(value)
        return next(iter(self._resolve([address])), None) if address else None

    def _resolve(self, functions: Iterable[int]) -> list[object]:
        """The Python behind these functions, found among live objects: no address is trusted."""
        ids = set(map(self._registries.callback_address, functions)) - {0}
        if missing := ids - self._callbacks.keys():
            frozen = gc.get_freeze_count()  # as in a child
            gc.unfreeze()
            alive = {id(value): value for value in gc.get_objects() if id(value) in missing}
            if frozen:
                gc.freeze()
            self._callbacks.update({i: alive.get(i, _UNKNOWN) for i in missing})
        return [self._callbacks[i] for i in ids]

    def _check_layout(self) -> str:
        """Callbacks are found by the layout of TVM's objects, which another FFI may not have."""
        probe = _probe(self._registries)
        found = self._callback_of(probe)
        return "" if found not in (None, _UNKNOWN) else "callbacks that cannot be inspected"


# The placeholder for a callback that was not found. It counts as the user's code.
_UNKNOWN = type("callback", (), {"__module__": "unknown"})


@cache
def _probe(registries: Registries) -> Any:
    return registries.packed(lambda: None)


def _edited_files() -> list[tuple[str, object]]:
    """A module that only children import is read from disk by each of them."""
    loaded = {getattr(module, "__dict__", {}).get("__file__") for module in tvm_modules()}
    files = ((path, first) for path, first in _first_versions().items() if path not in loaded)
    return [(path, version) for path, first in files if (version := _version(path)) != first]


@cache
def _first_versions() -> dict[str, object]:
    paths = []
    for folder, subfolders, names in os.walk(Path(tvm.__file__).parent):
        if "__init__.py" not in names:
            subfolders.clear()
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return {path: _version(path) for path in paths}


def _version(path: str) -> object:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


def _digest(*parts: Any) -> str:
    return hashlib.sha256(marshal.dumps(parts, _NO_BACK_REFERENCES)).hexdigest()
