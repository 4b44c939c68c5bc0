"""A name field with a button that writes. Every such button follows one rule.

It asks before it replaces a file, unless it last wrote that file itself and the file is unchanged.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from relay_explorer.errors import ExplorerError
from relay_explorer.export import destination
from relay_explorer.ui import blocks
from relay_explorer.ui.blocks import Block, Blocks
from relay_explorer.ui.context import Context
from relay_explorer.ui.outcome import Notice

Write = Callable[[Path], Path]
Stamps = dict[Path, tuple[int, ...]]

_LAST_PRESSED = "last file button"
# A long export creates its file only at the end, so until then the name has to be reserved.
_being_written: dict[Path, "FileButton"] = {}
_lock = threading.Lock()


class FileButton:
    """Keep it on the tab. With `files`, the name is that of a folder, which gets those files.

    `done` is the message after a write, with `{}` for the path that `write` returned.
    """

    def __init__(self, label: str, verb: str, default: str, files: Sequence[str] = ()) -> None:
        self._label, self._verb, self._default, self._files = label, verb, default, files
        self._name, self.done = default, "Wrote {}"
        self._written: Stamps = {}
        self._notice = Notice()

    def render(self, ctx: Context, write: Write) -> Blocks:
        """Returns the field, and then the question or the outcome of the last press, or None."""
        field = blocks.field(
            self._label, self._name, partial(self._submit, ctx, write), submit=self._verb
        )
        is_latest = ctx.shared.get(_LAST_PRESSED) is self
        return [field, self._notice.get(ctx.ex) if is_latest else None]

    def clear(self, ctx: Context) -> None:
        """Removes the question or the outcome."""
        self._notice.set(ctx.ex, None)

    def _submit(self, ctx: Context, write: Write, typed: str) -> None:
        ctx.shared[_LAST_PRESSED] = self
        self.clear(ctx)
        self._name = typed
        self._write_or_ask(ctx, write, self._path(typed.strip()), {})

    def _path(self, name: str) -> Path:
        if not name or "\0" in name:
            raise ExplorerError(f"Type a name, such as {self._default}.")
        if self._files:
            return Path(os.path.expanduser(name)).absolute()
        file = destination.target(name, self._default).absolute()
        return file if file.suffix else file.with_name(file.name + Path(self._default).suffix)

    def _stamps(self, path: Path) -> Stamps:
        """For each existing file that a write would replace, what changes when the file does."""
        files = [path / name for name in self._files] or [path]
        stats = {Path(os.path.realpath(f)): os.stat(f) for f in files if os.path.exists(f)}
        return {f: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in stats.items()}

    def _write_or_ask(self, ctx: Context, write: Write, path: Path, approved: Stamps) -> None:
        real = Path(os.path.realpath(path))
        self.clear(ctx)
        with _lock:
            if (writer := _being_written.get(real)) is self:
                return
            if writer is not None:
                raise ExplorerError(f"Another export is writing {path}. Choose another name.")
            stamps = self._stamps(path)
            known = (self._written, approved)
            if foreign := [f for f, s in stamps.items() if all(k.get(f) != s for k in known)]:
                self._notice.set(ctx.ex, self._question(ctx, write, path, foreign, stamps))
                return
            _being_written[real] = self

        def work() -> None:
            origin = ctx.ex.origin
            try:
                written = write(path)
                self._written |= self._stamps(path)
            finally:
                del _being_written[real]
            message = self.done.replace("{}", str(written), 1)
            if origin.change(ctx.ex.origin) in ("", "the build"):  # an export may rebuild
                self._notice.set(ctx.ex, blocks.note(message, "good"))
            else:
                message += ". The model was changed meanwhile, so write it again."
                self._notice.set(ctx.ex, blocks.note(message, "warning"))

        ctx.start(f"Writing {path.name}", work)

    def _question(
        self, ctx: Context, write: Write, path: Path, foreign: list[Path], stamps: Stamps
    ) -> Block:
        """The answer has a button of its own, so that a second press of the first is no consent."""
        names = ", ".join(file.name for file in foreign)
        what = f"{path} already has {names}." if self._files else f"{path} exists."
        replace = partial(self._write_or_ask, ctx, write, path, stamps)
        return blocks.row(
            blocks.note(what, "warning"),
            blocks.button("Replace", replace, tone="danger") | {"aim": repr(stamps)},
            blocks.button(f"Keep {'it' if len(foreign) == 1 else 'them'}", lambda: self.clear(ctx)),
        )
