"""Values, timings and standalone C."""

from __future__ import annotations

from relay_explorer.explorer.base import Base


class Inspecting(Base):
    pass
