"""Watching passes, and running those of the user, for Relay."""

from __future__ import annotations


class RelayPasses:
    pass
