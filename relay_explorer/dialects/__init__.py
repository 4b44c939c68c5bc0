"""Relay and Relax, behind one protocol. Only this package imports TVM, and only when asked."""

from __future__ import annotations

import importlib
import importlib.util

from relay_explorer.dialects.protocol import Dialect
from relay_explorer.errors import LoadError

_INSTALL_RELAY = (
    'run `pip install ".[relay]"` in the relay_explorer checkout, '
    "or put your own build of TVM 0.19 or older on PYTHONPATH"
)


def installed() -> Dialect:
    """The dialect of the TVM in this environment."""
    try:
        tvm = importlib.import_module("tvm")
    except (ImportError, OSError, RuntimeError) as problem:
        absent = isinstance(problem, ModuleNotFoundError) and problem.name == "tvm"
        state = "is not installed" if absent else f"does not import ({problem})"
        raise LoadError(f"TVM {state}. To get it, {_INSTALL_RELAY}.") from None
    if importlib.util.find_spec("tvm.relay") is None:
        raise LoadError(
            f"TVM {getattr(tvm, '__version__', '')} has no Relay, which was removed in 0.20. "
            f"In a new environment, {_INSTALL_RELAY}."
        )
    from relay_explorer.dialects.relay import RelayDialect

    return RelayDialect()
