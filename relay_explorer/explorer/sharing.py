"""Pages and figures for others."""

from __future__ import annotations

from relay_explorer.explorer.base import Base


class Sharing(Base):
    pass
