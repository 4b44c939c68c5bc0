"""Watching passes, and running those of the user."""

from __future__ import annotations

from typing import Protocol


class Passes(Protocol):
    pass
