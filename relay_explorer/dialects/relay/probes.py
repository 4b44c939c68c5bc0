"""Values, timings and C out of a build, for Relay."""

from __future__ import annotations


class RelayProbes:
    pass
