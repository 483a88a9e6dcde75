"""Runs work on worker processes, and gives its values in an order that does not depend on them."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import count, repeat
from typing import Any, Self

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.crew import Crew
from airflow_pipeplugin.workers.dealer import Dealer
from airflow_pipeplugin.workers.inline import Errand, Inline
from airflow_pipeplugin.workers.protocol import Ask
from airflow_pipeplugin.workers.server import Role, Work
from airflow_pipeplugin.workers.ticket import Ticket
from airflow_pipeplugin.workers.tray import ITEM_CREDIT, Decide, Tray

__all__ = ["Ask", "Pool", "Work"]

_MOST_PREFETCH = 32  # more open requests than this could fill a socket in both directions


class Pool:
    """`make_work()` runs once in each worker and returns `work`, and `work(item)` is a generator of values.

    With no workers the same work runs in this process. A worker that dies, or is silent for `timeout` seconds, is
    replaced and its work redone. `dataset` is what `get_worker_info()` shows.
    """

    def __init__(
        self,
        make_work: Callable[[], Work],
        *,
        workers: int,
        seed: int,
        timeout: float | None = None,
        start_method: str | None = None,
        prefetch: int = 2,
        dataset: Any = None,
    ) -> None:
        if workers < 0:
            raise ValueError(f"workers must be 0 or more, not {workers}")
        self.workers = workers
        self._prefetch = max(1, min(prefetch, _MOST_PREFETCH))
        self._crew = Crew(Role(make_work, 0, workers, dataset), seed, timeout, start_method or "fork")
        self._inline = None if workers else Inline(make_work, seed)
        self._numbers = count(protocol.CONTROL + 1)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the workers now, rather than with the first item."""
        self._crew.start()

    def close(self) -> None:
        """Stop the workers. It may be called again."""
        self._crew.close()

    @property
    def stride(self) -> int:
        """How many values, of the size and cost seen so far, make a message worth sending. With no workers, one."""
        return self._crew.pace.stride

    def start_epoch(self, seed: int) -> None:
        """Drop all streams, and seed the same workers anew."""
        self._crew.start_epoch(seed)

    def length(self) -> int | None:
        """The length of a worker's copy of the dataset, or None if the worker died before it could say."""
        self._crew.start()
        self._crew.settle()
        self._crew.length = None
        self._crew.workers[0].request(protocol.Length(protocol.CONTROL))
        self._crew.settle()
        return self._crew.length

    def stream(
        self,
        items: Iterable[Any],
        *,
        decide: Decide | None = None,
        describe: Callable[[Any], str] = str,
        kin: Callable[[Any], object] = lambda _: None,
        row_seconds: float = 0.1,
    ) -> Generator[tuple[Any, Any]]:
        """Each item with each of its values, in the order of the items.

        Work may yield `Ask(step, summary)`, in rising steps. It is sent what `decide(item, step, summary)` returns,
        which is called once for each item and step, in item order. `describe(item)` names the place of an error.
        Neighbours with an equal `kin(item)` other than None share some work, so one worker gets a row of them, with up
        to `row_seconds` of work.
        """
        if self._inline:
            return self._inline.stream(items, decide, describe)
        return self._deal(iter(items), Dealer(self.workers, self._prefetch, kin, row_seconds), decide, describe)

    def open(self, position: Callable[[], Any], *, worker: int) -> Tray:
        """Start a long stream on one worker, at the item `position()`.

        If the worker dies, the values not yet taken are dropped and another starts at `position()` again.
        """
        if self._inline:
            return Errand(self._inline.work, position())
        self.start()
        workers = self._crew.workers
        ticket = Ticket(next(self._numbers), None, workers[worker % len(workers)], position)
        self._crew.tickets[ticket.number] = ticket
        ticket.drive(0, 0)
        return ticket

    def read_ahead(self, tray: Tray, stride: int) -> None:
        """Ask for more of a long stream, if there is room. With no workers, for the next value only."""
        prefetch = self._prefetch if self.workers else 1
        tray.drive(prefetch * stride, prefetch)

    def wait(self) -> None:
        """Block until a worker has answered some request, or has been replaced."""
        self._crew.wait()

    def collect(self) -> None:
        """Take in the answers that have come."""
        self._crew.collect()

    def _deal(
        self, source: Iterator[Any], dealer: Dealer, decide: Decide | None, describe: Callable[[Any], str]
    ) -> Generator[tuple[Any, Any]]:
        crew = self._crew
        crew.start()
        window: deque[Ticket] = deque()
        failure: Exception | None = None
        values: Iterable[tuple[Any, Any]] = ()
        try:
            while True:
                while window and window[0].spent:
                    dealer.delivered(window[0])
                    crew.tickets.pop(window.popleft().number, None)
                failure = failure or self._top_up(window, source, dealer)
                self._drive(window, decide)
                yield from values
                values = ()  # a spent zip still holds a value
                if not window:
                    break
                head = window[0]
                if head.messages:
                    crew.collect()
                elif head.ended:
                    head.check(describe)
                else:
                    crew.wait()
                if head.messages:
                    values = zip(repeat(head.item), head.take())
            crew.settle()
        finally:
            for ticket in window:
                crew.tickets.pop(ticket.number, None)
        if failure:
            raise failure

    def _top_up(self, window: deque[Ticket], source: Iterator[Any], dealer: Dealer) -> Exception | None:
        """An error in the items is returned, to be raised after the values of those before it."""
        crew = self._crew
        while len(window) < dealer.room:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                return error
            ticket = Ticket(next(self._numbers), item, dealer.worker_for(item, window, crew.workers))
            crew.tickets[ticket.number] = ticket
            window.append(ticket)
            ticket.drive(ITEM_CREDIT, self._prefetch)
        return None

    def _drive(self, window: deque[Ticket], decide: Decide | None) -> None:
        """Answer each question whose step is decided for all earlier items, and renew the credit that ran out."""
        decided = math.inf
        for ticket in window:
            if ticket.ended and not ticket.error:
                continue
            if ticket.question and ticket.question.step <= decided:
                ticket.answer(decide)
            ticket.drive(ITEM_CREDIT, self._prefetch)
            decided = min(decided, max(ticket.answers)) if ticket.answers else -math.inf
