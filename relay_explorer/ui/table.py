"""A pandas table that is filtered, sorted and paged in the kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from relay_explorer.ui.blocks import Block, number_text


class Table:
    """Keep one for each table of a tab: it remembers the page, the order and the filter."""

    def __init__(self, label: str, rows: int = 12) -> None:
        self.label, self.rows = label, rows
        self.page, self.query = 0, ""
        self.sort: int | None = None  # 0 is the index, and 1 the first column
        self.descending = False
        self._followed: Hashable = None

    def render(
        self,
        frame: pd.DataFrame,
        *,
        pick: Callable[[Any], str] | None = None,
        current: Hashable = None,
    ) -> Block:
        """A click selects `pick(index)`. The page turns to index `current` when that changes."""
        shown = self._arranged(frame)
        if current != self._followed:
            self._followed = current
            if current is not None and current in shown.index:
                self.page = list(shown.index).index(current) // self.rows
        pages = max(-(-len(shown) // self.rows), 1)
        self.page = min(max(self.page, 0), pages - 1)
        start = self.page * self.rows
        page = shown.iloc[start : start + self.rows]
        numeric = pd.api.types.is_numeric_dtype
        return {
            "type": "table",
            "label": self.label,
            "columns": [str(frame.index.name or ""), *map(str, frame.columns)],
            "numeric": [False, *(bool(numeric(dtype)) for dtype in frame.dtypes)],
            "rows": [[cell_text(cell) for cell in cells] for cells in page.itertuples(name=None)],
            "picks": [pick(index) for index in page.index] if pick else [],
            "current": next((n for n, index in enumerate(page.index) if index == current), None),
            "sort": self.sort,
            "descending": self.descending,
            "query": self.query if len(frame) > self.rows or self.query else None,
            "pager": pager(self.page, pages, start, len(page), len(shown), self._turn),
            "on_sort": self._sort,
            "on_query": self._filter,
        }

    def _arranged(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.query:
            lines = (" ".join(map(cell_text, cells)) for cells in frame.itertuples(name=None))
            words = self.query.lower().split()
            frame = frame[np.array([all(w in x.lower() for w in words) for x in lines], bool)]
        if self.sort is None or self.sort > len(frame.columns):
            return frame
        keys = frame.index.to_series() if self.sort == 0 else frame.iloc[:, self.sort - 1]
        keys = keys.reset_index(drop=True)
        if self.sort == 0 or not pd.api.types.is_numeric_dtype(keys):
            # Pads the digits, so that %9 comes before %10.
            keys = keys.map(cell_text).astype(object)
            keys = keys.str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)
        return frame.iloc[keys.sort_values(ascending=not self.descending, kind="stable").index]

    def _turn(self, page: int) -> None:
        self.page = page

    def _sort(self, column: int) -> None:
        """Ascending, then descending, then as it came."""
        if column != self.sort:
            self.sort, self.descending = column, False
        elif self.descending:
            self.sort, self.descending = None, False
        else:
            self.descending = True
        self.page = 0

    def _filter(self, query: str) -> None:
        self.query, self.page = query, 0


def pager(
    page: int, pages: int, start: int, count: int, total: int, on: Callable[[int], None],
    noun: str = "",
) -> Block | None:  # fmt: skip
    if pages <= 1:
        return None
    shown = f"{noun} {start + 1:,}–{start + count:,} of {total:,}".strip()
    return {"type": "pager", "label": noun, "page": page, "pages": pages, "text": shown, "on": on}


def cell_text(cell: object) -> str:
    if cell is None or cell is pd.NA:
        return ""
    if isinstance(cell, tuple | list):
        more = ", …" * (len(cell) > 8)
        if len(cell) == 1 and not isinstance(cell[0], str):
            more = ","
        items = ", ".join(map(str, cell[:8])) + more
        return items if not cell or (isinstance(cell[0], str) and cell[0] != "?") else f"({items})"
    if isinstance(cell, float | np.floating):
        return f"{cell:.4g}"
    return number_text(cell)[:200]
