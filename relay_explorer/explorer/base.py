"""What every part of the explorer stands on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from relay_explorer.session import Session


class Base(ABC):
    _session: Session

    @abstractmethod
    def _explorer_of(self, session: Session) -> Any:
        """Another explorer, shown as this one is."""
