"""All that the rest of the package knows of an IR and of the TVM that compiles it."""

from typing import Protocol

from relay_explorer.dialects.protocol.core import Core, Workshop
from relay_explorer.dialects.protocol.partitions import Partitions
from relay_explorer.dialects.protocol.passes import Passes
from relay_explorer.dialects.protocol.probes import Probes
from relay_explorer.dialects.protocol.sources import Sources

__all__ = ["Dialect", "Workshop"]


class Dialect(Core, Sources, Partitions, Probes, Passes, Protocol):
    """Methods marked "child" may crash or hang, so callers run them in a child process."""
