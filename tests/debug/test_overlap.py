"""A search's real build goes on beside its reference."""

import threading
import time

import pytest

from relay_explorer.debug.overlap import Overlap


def test_the_background_runs_only_while_the_caller_waits():
    overlap, ran = Overlap(), threading.Event()
    with overlap.in_background(lambda: ran.set() or "done") as result:
        assert not ran.wait(0.05)
        with overlap.waiting():
            assert ran.wait(10)
        assert result() == "done"


def test_an_error_in_the_background_is_raised_to_the_caller():
    with Overlap().in_background(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_an_interrupt_ends_the_background():
    overlap, ended = Overlap(), []

    def endless():
        with overlap.waiting():
            while not overlap.abandoned:
                time.sleep(0.001)
        ended.append(True)

    with pytest.raises(KeyboardInterrupt), overlap.in_background(endless), overlap.waiting():
        raise KeyboardInterrupt
    assert ended and not overlap.abandoned
