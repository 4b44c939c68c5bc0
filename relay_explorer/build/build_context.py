"""What a dialect gets for one build: a folder, progress, the kernel cache and parallel jobs."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from relay_explorer.build.fork_runner import ForkRunner, Progress
from relay_explorer.build.kernel_cache import KernelCache
from relay_explorer.dialects.protocol.compiler import Jobs, LoweredKernel
from relay_explorer.errors import BuildError
from relay_explorer.graph.plan import Kernel

Value = TypeVar("Value")

_log = logging.getLogger(__name__)
_MAX_WORKERS = 16  # each is a fork of the notebook; beyond this, memory is the bottleneck
_BATCHES = 5  # of kernels, in a run that starts before they are compiled
_MAX_GUESSES = 2  # more would keep the build waiting, when it could use every core


def usable_cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MAX_WORKERS)


@dataclass
class CacheUse:
    """What a build tells its `Builder`. Both tables have the key of a cache entry for each job."""

    entries: dict[str, str] = field(default_factory=dict)
    repeatable: dict[str, str] = field(default_factory=dict)
    found_wrong: bool = False


@dataclass
class ChildBuildContext:
    """`known` is what was `repeatable` in earlier builds in the same `Environment`."""

    folder: Path
    fresh: bool
    report: Callable[[Any], None]
    memory: dict[Any, Any] = field(default_factory=dict)
    known: Mapping[str, str] = field(default_factory=dict)
    renews: bool = False
    wanted: str = ""
    runs_next: bool = False
    use: CacheUse = field(default_factory=CacheUse)
    _started: list["Future[dict[str, _Result]]"] = field(default_factory=list)
    _arrived: "SimpleQueue[tuple[str, _Result] | None]" = field(default_factory=SimpleQueue)

    def progress(self, message: str) -> None:
        self.report(message)

    def deliver(self, kernel: Kernel) -> None:
        self.report(kernel)

    def start(self, jobs: Jobs) -> None:
        store = KernelCache()
        missing = [job for job in jobs if job not in self.known]
        if usable_cores() > 1 and missing:
            work = _shared_work(missing, "compiling", lambda job: _entry(jobs[job](), store))
            self._started += self._in_children(work, min(usable_cores(), len(missing)))

    def guess(self, jobs: Callable[[], Jobs]) -> None:
        def work(report: Progress) -> dict[str, _Result]:
            report("running the passes")
            store, lower = KernelCache(), jobs()
            missing = [job for job in lower if job not in self.known]
            return {job: _entry(lower[job](), store) for job in missing[:_MAX_GUESSES]}

        if usable_cores() > 1:
            self._started += self._in_children(work, 1)

    def batches(self, jobs: Jobs, *, repeatable: bool) -> Iterator[dict[str, bytes]]:
        """Reports the `CacheUse` of each batch, since the run may be ended before it returns."""
        store = KernelCache()
        known = self._known_results(jobs, store) if repeatable else {}
        missing = [job for job in jobs if job not in known]
        if missing:
            store.trim()
            work = _shared_work(
                missing, "compiling", lambda job: _entry(jobs[job](), store), sends_each=True
            )
            self._started = self._in_children(work, min(usable_cores(), len(missing)))
        for share in self._started:
            share.add_done_callback(lambda _: self._arrived.put(None))

        def entries(results: dict[str, _Result]) -> dict[str, bytes]:
            keys = {job: result.key for job, result in results.items() if result.key}
            self.report(CacheUse(keys, keys if repeatable else {}))
            return {job: result.entry for job, result in results.items()}

        return map(entries, self._batches(known, len(missing)))

    def _batches(self, batch: dict[str, "_Result"], count: int) -> Iterator[dict[str, "_Result"]]:
        """Each costs a link. The last are small, since their calls leave the other cores idle."""
        workers, left = len(self._started), count
        while workers:
            if batch and len(batch) >= min(count / _BATCHES, left) and self._arrived.empty():
                yield batch
                batch = {}
            if (arrival := self._arrived.get()) is None:
                workers -= 1
            else:
                batch[arrival[0]], left = arrival[1], left - 1
        if batch:
            yield batch
        self.finish()

    def finish(self) -> None:
        """Waits for the jobs that were begun, and raises if one failed."""
        for share in self._started:
            share.result()

    def _known_results(self, jobs: Jobs, store: KernelCache) -> dict[str, "_Result"]:
        results = {}
        for job in jobs:
            if (key := self.known.get(job)) and (entry := store.get(key)) is not None:
                results[job] = _Result(key, entry, compiled=False)
        return results

    def compile(self, jobs: Jobs, *, repeatable: bool = True) -> tuple[dict[str, bytes], set[str]]:
        store = KernelCache()
        results = self._known_results(jobs, store) if repeatable else {}
        while self._started:
            # A job that failed is run again below, if the build still needs it.
            if (share := self._started.pop()).exception() is None:
                results |= {job: result for job, result in share.result().items() if job in jobs}
        missing = [job for job in jobs if job not in results]
        results |= self._each(missing, "compiling", lambda job: _entry(jobs[job](), store))
        keys = {job: result.key for job, result in results.items() if result.key}
        self.use.entries |= keys
        self.use.repeatable |= keys if repeatable else {}
        if compiled := {job for job, result in results.items() if result.compiled}:
            store.trim()
        return {job: result.entry for job, result in results.items()}, compiled

    def renew(self, jobs: Callable[[], Jobs]) -> None:
        if not self.renews:
            return
        store = KernelCache()

        def check(job: str) -> tuple[bool, bool]:
            """Whether the job was lowered to something else, and whether its entry was wrong."""
            kernel = lower[job]()
            was_stale = self.known.get(job, kernel.key) != kernel.key
            if not kernel.key or (stored := store.get(kernel.key)) is None:
                return was_stale, False
            if kernel.machine_code(entry := kernel.compile()) == kernel.machine_code(stored):
                return was_stale, False
            store.put(kernel.key, entry)
            return was_stale, True

        try:
            lower = jobs()
            checks = self._each(list(lower), "checking cached", check).values()
        except Exception:  # a plain build does not depend on the cache
            _log.info("The cached kernels could not be checked", exc_info=True)
            return
        if wrong := sum(was_wrong for _, was_wrong in checks):
            _log.warning("A fresh build found %d wrong kernels in the cache", wrong)
        # Another lowering is dropped with no warning: on Relax, only its names may differ.
        self.use.found_wrong |= any(map(any, checks))

    def _each(self, jobs: list[str], doing: str, run: Callable[[str], Value]) -> dict[str, Value]:
        """On all cores."""
        work, workers = _shared_work(jobs, doing, run), min(usable_cores(), len(jobs))
        if workers <= 1:
            return work(self.report)
        shares = self._in_children(work, workers)
        wait(shares)
        return {job: value for share in shares for job, value in share.result().items()}

    def _in_children(self, work: Callable[[Progress], Value], count: int) -> list[Future[Value]]:
        """Returns once all have forked, so that none inherits a lock that the caller then takes."""

        def in_child(forked: threading.Event) -> Value:
            def report(message: Any) -> None:
                forked.set()
                (self.report if isinstance(message, str) else self._arrived.put)(message)

            try:
                runner = ForkRunner(None, nested=True)
                return runner.run(work, "Compiling a kernel", BuildError, on_progress=report)
            finally:
                forked.set()

        pool, events = ThreadPoolExecutor(count), [threading.Event() for _ in range(count)]
        shares = [pool.submit(in_child, forked) for forked in events]
        pool.shutdown(wait=False)
        for forked in events:
            forked.wait()
        return shares


def _shared_work(
    jobs: list[str], doing: str, run: Callable[[str], Value], *, sends_each: bool = False
) -> Callable[[Progress], dict[str, Value]]:
    """Each process that calls it takes the next job, until none is left.

    With `sends_each`, it reports each job with its value, and returns none.
    """
    next_job = multiprocessing.get_context("fork").Value("i", 0)

    def work(report: Callable[[Any], None]) -> dict[str, Value]:
        done: dict[str, Value] = {}
        while True:
            with next_job.get_lock():
                index = next_job.value
                next_job.value += 1
            if index >= len(jobs):
                return done
            report(f"{doing} kernel {index + 1} of {len(jobs)}")
            done[jobs[index]] = run(jobs[index])
            if sends_each:
                report(done.popitem())

    return work


class _Result(NamedTuple):
    key: str | None
    entry: bytes
    compiled: bool


def _entry(kernel: LoweredKernel, store: KernelCache) -> _Result:
    if kernel.key and (entry := store.get(kernel.key)) is not None:
        return _Result(kernel.key, entry, compiled=False)
    entry = kernel.compile()
    if kernel.key:
        store.put(kernel.key, entry)
    return _Result(kernel.key, entry, compiled=True)
