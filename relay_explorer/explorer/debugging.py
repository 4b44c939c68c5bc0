"""Partitions, and finding the op that a codegen gets wrong."""

from __future__ import annotations

from relay_explorer.explorer.base import Base


class Debugging(Base):
    pass
