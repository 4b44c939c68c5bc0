"""See a TVM model, read its kernels, edit it and rebuild: start with `explore`."""

from relay_explorer.errors import (
    BuildError,
    EditError,
    ExplorerError,
    LoadError,
    PluginError,
    RunError,
)
from relay_explorer.explorer import Explorer
from relay_explorer.opening import explore

__all__ = [
    "BuildError",
    "EditError",
    "Explorer",
    "ExplorerError",
    "LoadError",
    "PluginError",
    "RunError",
    "explore",
]
