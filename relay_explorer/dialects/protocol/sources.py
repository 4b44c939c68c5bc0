"""Opening and saving."""

from __future__ import annotations

from typing import Protocol


class Sources(Protocol):
    pass
