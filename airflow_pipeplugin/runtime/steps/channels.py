"""The queues of a running task, and the one place where its threads wait."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from airflow_pipeplugin.plan import plan_pb2 as pb

Record = tuple[Any, ...]
End = tuple[str, pb.Step.Kind]  # a queue's name, and PUT or GET


class QueueError(RuntimeError):
    """A record could not be delivered."""


@dataclass
class _Channel:
    capacity: int
    records: deque[Record] = field(default_factory=deque)
    closed: bool = False  # by a `close()` step


class Channels:
    """A queue's end stays open while any step that may still use it holds it."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._channels: dict[str, _Channel] = {}
        self._holders: Counter[End] = Counter()
        self._waiting: list[Callable[[], bool]] = []
        self._threads = 1

    def declare(self, queue: pb.Queue) -> None:
        self._channels.setdefault(queue.name, _Channel(queue.capacity))

    def hold(self, ends: Iterable[End]) -> None:
        with self._changed:
            for end in ends:
                self._holders[end] += 1

    def release(self, ends: Iterable[End]) -> None:
        with self._changed:
            for end in ends:
                self._holders[end] -= 1
                if not self._holders[end]:
                    self._changed.notify_all()

    def put(self, name: str, record: Record, halted: Callable[[], bool]) -> bool:
        """Wait for room and add the record. False if the readers have ended, or the step was halted."""
        channel, holders, readers = self._channels[name], self._holders, (name, pb.Step.GET)
        with self._changed:
            self._wait(
                name,
                lambda: len(channel.records) < channel.capacity or channel.closed or not holders[readers] or halted(),
            )
            if channel.closed:
                raise QueueError(f"queue {name!r} got a record after close(); close it once its writers are done")
            if not holders[readers] or halted():
                return False
            channel.records.append(record)
            self._changed.notify_all()
            return True

    def get(self, name: str, count: int, halted: Callable[[], bool]) -> list[Record]:
        """Wait for `count` records. Fewer come once the queue is closed, and none if the step was halted."""
        channel, holders, writers = self._channels[name], self._holders, (name, pb.Step.PUT)
        taken: list[Record] = []

        def is_ready() -> bool:
            enough = len(channel.records) >= min(count - len(taken), channel.capacity)
            return enough or channel.closed or not holders[writers] or halted()

        with self._changed:
            while len(taken) < count:  # more than once only if the queue cannot hold that many
                self._wait(name, is_ready)
                if halted():
                    return []
                if not channel.records:
                    break
                taken += [channel.records.popleft() for _ in range(min(count - len(taken), len(channel.records)))]
                self._changed.notify_all()
        return taken

    def close(self, name: str) -> None:
        with self._changed:
            # A reader that closes as it ends leaves its writers to end quietly.
            self._channels[name].closed |= self._holders[name, pb.Step.GET] > 0
            self._changed.notify_all()

    def reopen(self, name: str) -> None:
        self._channels[name].closed = False

    def wake(self) -> None:
        """Have every waiting step look again at whether it was halted."""
        self.count_threads(0)

    def count_threads(self, change: int) -> None:
        """Keep track of how many threads could still move a record."""
        with self._changed:
            self._threads += change
            self._changed.notify_all()

    def _wait(self, name: str, is_ready: Callable[[], bool]) -> None:
        if is_ready():
            return
        self._waiting.append(is_ready)
        try:
            while not is_ready():
                if len(self._waiting) >= self._threads and not any(ready() for ready in self._waiting):
                    raise QueueError(
                        f"every branch waits on a queue, this one on {name!r}, so none can go on; "
                        "raise a capacity, or use each queue from a branch of its own"
                    )
                self._changed.wait()
        finally:
            self._waiting.remove(is_ready)
