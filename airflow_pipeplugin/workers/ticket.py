"""The parent's record of one stream of values, which outlives any worker that makes them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.bundles import Bundle
from airflow_pipeplugin.workers.outbox import MESSAGE_BYTES, MESSAGE_SECONDS
from airflow_pipeplugin.workers.server import REQUEST_BYTES
from airflow_pipeplugin.workers.tray import Tray
from airflow_pipeplugin.workers.worker import Worker

MOST_DEATHS = 3


class Ticket(Tray):
    def __init__(self, number: int, item: Any, worker: Worker, position: Callable[[], Any] | None = None) -> None:
        super().__init__(item)
        self.number, self.worker = number, worker
        self.position = position  # of an iterable: the item that follows the last value taken
        self.opened = False
        self.received = 0
        self.nbytes = 0  # of all that was received
        self.repeats = 0  # values that a new worker will make again, and that we already have
        self.deaths = 0
        self.died_at = -1

    @property
    def spent(self) -> bool:
        return self.ended and not self.messages and not self.error

    @property
    def waiting(self) -> bool:
        return self.number in self.worker.client.open

    @property
    def queued(self) -> int:
        return sum(len(values) for values, _ in self.messages)

    def drive(self, credit: int, prefetch: int) -> None:
        """Send the next request, if one is due."""
        if self.ended or self.waiting:
            return
        singly = self.deaths > 0
        if not self.opened:
            self.opened = True
            self._request(
                protocol.Reset(self.number, self.position())
                if self.position
                else protocol.Item(self.number, self.item, credit, singly)
            )
            return
        queued = self.queued
        roomy = queued <= credit // 2 and sum(size for _, size in self.messages) < REQUEST_BYTES
        if credit <= queued or not (roomy or queued < prefetch):
            return
        if self.question is None:
            self._request(protocol.Next(self.number, credit - queued, singly))
        elif self.question.step in self.answers:
            answer, self.question = self.answers[self.question.step], None
            self._request(protocol.Next(self.number, credit - queued, singly, answer))

    def add(self, message: protocol.Values) -> None:
        if self.error:
            return
        values = message.values if isinstance(message.values, Bundle) else self._unpack(message.values)
        new, self.repeats = values[self.repeats :], max(0, self.repeats - len(values))
        self.ended |= message.stop
        if new:
            self.messages.append((deque(new) if isinstance(new, list) else new, message.nbytes))
            self.received += len(new)
            self.nbytes += message.nbytes

    def take(self) -> Iterator[Any]:
        """The values of the next message, each of which is let go as it is given."""
        values = self.messages.popleft()[0]
        return iter(values) if isinstance(values, Bundle) else (values.popleft() for _ in range(len(values)))

    def check(self, describe: Callable[[Any], str]) -> None:
        if self.error is not None and self.deaths >= MOST_DEATHS:
            raise type(self.error)(f"{MOST_DEATHS} workers ended while working on {describe(self.item)}. {self.error}")
        super().check(describe)

    def blame(self) -> int:
        """Count a death, from one again if the work has got further. The first may have taken values with it."""
        self.deaths = self.deaths + 1 if self.deaths == 1 or self.received == self.died_at else 1
        self.died_at = self.received
        return self.deaths

    def move_to(self, worker: Worker) -> None:
        self.worker, self.opened, self.question = worker, False, None
        if self.position:
            self.received -= self.queued
            self.messages.clear()
        else:
            self.repeats = self.received

    def _unpack(self, packed: list[Any]) -> list[Any]:
        """The values before the first that cannot be rebuilt."""
        values: list[Any] = []
        try:
            values.extend(map(self.worker.unpack, packed))
        except Exception as error:
            error.add_note("A record that a worker sent could not be rebuilt. Keep to values that can be pickled.")
            self.fail(error)
        return values

    def _request(self, request: protocol.Message) -> None:
        try:
            self.worker.request(request)
        except Exception as error:
            error.add_note("This could not be sent to a worker. Keep to values that can be pickled.")
            self.fail(error)


class Pace:
    """How many small batches are worth a message. It starts at one, so that a short run reads little ahead."""

    MOST = 128

    def __init__(self) -> None:
        self.stride = 1
        self._seen = 0

    def observe(self, batches: int, nbytes: int, seconds: float) -> None:
        self._seen += batches
        fitting = batches * min(MESSAGE_BYTES / max(nbytes, 1), MESSAGE_SECONDS / max(seconds, 1e-9))
        self.stride = max(1, min(int(fitting), self._seen // 8, self.MOST))
