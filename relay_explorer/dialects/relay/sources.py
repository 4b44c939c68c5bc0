"""Opening and saving, for Relay."""

from __future__ import annotations


class RelaySources:
    pass
