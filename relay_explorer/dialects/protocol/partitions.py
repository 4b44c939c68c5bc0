"""External codegens and remote devices."""

from __future__ import annotations

from typing import Protocol


class Partitions(Protocol):
    pass
