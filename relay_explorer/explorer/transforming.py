"""The passes of the build, and those of the user."""

from __future__ import annotations

from relay_explorer.explorer.base import Base


class Transforming(Base):
    pass
