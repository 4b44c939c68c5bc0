"""External codegens and remote devices, for Relay."""

from __future__ import annotations


class RelayPartitions:
    pass
