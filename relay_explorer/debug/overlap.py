"""Lets a search's real build go on while its reference is computed."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Result = TypeVar("Result")


class Overlap:
    """Two threads take turns in this process, and only their children run at the same time.

    So neither forks while the other is inside TVM, holding a lock that the child would wait for.
    """

    def __init__(self) -> None:
        self.abandoned = False
        """Whether the work in the background is no longer wanted, and must raise."""
        self._turn = threading.Lock()
        self._own = threading.local()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """The other thread, if there is one, may run meanwhile."""
        had_turn = self._give_turn()
        try:
            yield
        finally:
            if had_turn:
                self._take_turn()

    @contextlib.contextmanager
    def in_background(self, work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
        """Gives a function that waits for the result. Leaving the block abandons the work.

        The work starts when the caller first waits.
        """

        def in_turn() -> Result:
            self._take_turn()
            try:
                return work()
            finally:
                self._give_turn()

        def result() -> Result:
            with self.waiting():
                wait([future])
            return future.result()

        try:
            with ThreadPoolExecutor(1, "relay-explorer") as pool:
                try:
                    self._take_turn()
                    future: Future[Result] = pool.submit(in_turn)
                    yield result
                finally:
                    self.abandoned = True
                    self._give_turn()
        finally:
            self.abandoned = False

    def _take_turn(self) -> None:
        self._turn.acquire()
        self._own.turn = True

    def _give_turn(self) -> bool:
        if had_turn := getattr(self._own, "turn", False):
            self._own.turn = False
            self._turn.release()
        return had_turn
