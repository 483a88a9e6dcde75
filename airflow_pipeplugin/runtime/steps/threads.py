"""Branches in threads, where the first failure halts all the others."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from airflow_pipeplugin.runtime.steps.channels import Channels

GRACE_SECONDS = 1.0  # for ops under way after a failure; Python cannot interrupt them, so they are then left behind

_path = contextvars.ContextVar("path", default="steps")


class Halted(BaseException):
    """Unwinds a branch after another has failed."""


class Threads:
    def __init__(self, channels: Channels) -> None:
        self.failure: BaseException | None = None
        self._channels = channels
        self._changed = threading.Condition()
        self._started: set[threading.Thread] = set()

    def run_root(self, work: Callable[[], object], *, in_thread: bool) -> None:
        """Run a task's steps, and raise the first failure. From a thread, no long op can delay that."""
        try:
            if in_thread:
                self.run_all([work])
            else:
                work()
        except BaseException as error:
            self._fail(error)
        if self.failure is not None:
            deadline = time.monotonic() + GRACE_SECONDS
            for thread in list(self._started):
                thread.join(max(0, deadline - time.monotonic()))
            raise self.failure

    def run_all[Result](self, branches: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run the branches at once and wait for them."""
        results: list[Result] = []

        def run(branch: Callable[[], Result]) -> None:
            result = branch()
            with self._changed:
                results.append(result)
                if len(results) < len(branches):  # the last one hands its place back to the waiting parent
                    self._channels.count_threads(-1)

        self._channels.count_threads(max(0, len(branches) - 1))
        self._join([self._start(partial(run, branch), f"branch{index}") for index, branch in enumerate(branches)])
        return results

    @contextmanager
    def reporting(self, reporters: Sequence[tuple[float, Callable[[], None]]]) -> Iterator[None]:
        """Call each reporter at its interval while the block runs, and once more when it has ended well."""
        ended = threading.Event()

        def tick(seconds: float, report: Callable[[], None]) -> None:
            while not ended.wait(seconds) and self.failure is None:
                report()
            if self.failure is None:
                report()

        threads = [self._start(partial(tick, *reporter), f"every{index}") for index, reporter in enumerate(reporters)]
        try:
            yield
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            ended.set()
        self._join(threads)

    def _start(self, work: Callable[[], None], name: str) -> threading.Thread:
        """A thread is named by its path in the tree, which is the same in every run and so can key seeds."""
        path = f"{_path.get()}/{name}"

        def guarded() -> None:
            _path.set(path)
            try:
                work()
            except BaseException as error:
                self._fail(error)
            with self._changed:
                self._started.discard(thread)
                self._changed.notify_all()

        thread = threading.Thread(target=contextvars.copy_context().run, args=(guarded,), name=path, daemon=True)
        with self._changed:
            thread.start()
            self._started.add(thread)
        return thread

    def _join(self, threads: Sequence[threading.Thread]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.failure is not None or self._started.isdisjoint(threads))
        if self.failure is not None:
            raise Halted

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            if self.failure is None:
                self.failure = error
            self._changed.notify_all()
        self._channels.wake()
