"""The pane's tabs. Each module here that defines a subclass of `Tab` adds one."""

from __future__ import annotations

import importlib
import pkgutil

from relay_explorer.ui.blocks import Blocks
from relay_explorer.ui.context import Context


class Tab:
    """Each screen has its own instance, so a tab keeps its state on `self`.

    `render` is called after every click, action and event, and must be quick: slow reads go
    through `ctx.later`, and long work through `ctx.start`. What it raises is shown in its place.
    """

    title = ""
    order = 50
    stays = False
    """Whether it stays open whatever is selected, even if another tab claims the selection."""

    def applies(self, ctx: Context) -> bool:
        """Whether it is offered at all."""
        return ctx.live

    def suits(self, ctx: Context) -> bool:
        """Whether it has anything to say of a new selection; if not, the first tab opens."""
        return True

    def claims(self, ctx: Context) -> bool:
        """Whether it opens by itself for a new selection."""
        return False

    def render(self, ctx: Context) -> Blocks:
        raise NotImplementedError

    def buttons(self, ctx: Context) -> Blocks:
        """Buttons for the selection's header, whichever tab is open."""
        return []

    def leave(self, ctx: Context) -> None:
        """Called when another tab opens."""


def discover() -> list[Tab]:
    tabs = []
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        for value in vars(module).values():
            defined_here = isinstance(value, type) and value.__module__ == module.__name__
            if defined_here and issubclass(value, Tab):
                tabs.append(value())
    return sorted(tabs, key=lambda tab: tab.order)
