"""Values, timings and C out of a build."""

from __future__ import annotations

from typing import Protocol


class Probes(Protocol):
    pass
