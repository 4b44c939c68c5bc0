"""Repairs, saved work and exported libraries."""

from __future__ import annotations

from relay_explorer.explorer.base import Base


class Saving(Base):
    pass
