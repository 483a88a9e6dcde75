"""Work in the caller's own process. It runs only when a value is wanted, and needs no messages."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from time import perf_counter
from typing import Any

from airflow_pipeplugin.workers import sharing
from airflow_pipeplugin.workers.errors import located
from airflow_pipeplugin.workers.outbox import MESSAGE_SECONDS
from airflow_pipeplugin.workers.protocol import PULSE, Ask
from airflow_pipeplugin.workers.seeds import seed_worker
from airflow_pipeplugin.workers.server import Surroundings, Work
from airflow_pipeplugin.workers.tray import ITEM_CREDIT, Decide, Tray


class Inline:
    def __init__(self, make_work: Callable[[], Work], seed: int) -> None:
        self._make_work, self._seed = make_work, seed

    @cached_property
    def work(self) -> Work:
        try:
            return _apart_from_caller(self._start)
        except Exception as error:
            raise located(error, "as a worker started")  # noqa: B904 - it is the same error

    def _start(self) -> Work:
        seed_worker(self._seed, 0)
        return self._make_work()

    def stream(
        self, items: Iterable[Any], decide: Decide | None, describe: Callable[[Any], str]
    ) -> Generator[tuple[Any, Any]]:
        work = self.work
        for item in items:
            errand = Errand(work, item)
            while not errand.ended:
                errand.answer(decide)
                errand.drive(ITEM_CREDIT, 0)
                while errand.messages:
                    yield item, errand.pop()
            errand.check(describe)


class Errand(Tray):
    """The work on one item. It has surroundings of its own, and leaves the caller's as they were."""

    def __init__(self, work: Work, item: Any) -> None:
        super().__init__(item)
        self._work = work
        self._values: Generator[Any, Any] | None = None
        self._own: Surroundings | None = None

    def drive(self, credit: int, prefetch: int) -> None:
        """An open question must have been answered, as nothing else can go on meanwhile."""
        if not self.ended:
            _apart_from_caller(self._run, credit)

    def _run(self, credit: int) -> None:
        """Quick values are made several at a time. That also finds the end without another change of surroundings."""
        answer, self.question = self.question and self.answers[self.question.step], None
        made: deque[Any] = deque()
        if self._own:
            self._own.restore()
        deadline = perf_counter() + MESSAGE_SECONDS
        try:
            self._values = self._values or self._work(self.item)
            while not made or (len(made) < credit and perf_counter() < deadline):
                try:
                    value, answer = self._values.send(answer), None
                except StopIteration:
                    self.ended = True
                    break
                if type(value) is Ask:
                    self.question = value
                    break
                if value is not PULSE:
                    made.append(value)
        except Exception as error:
            self.fail(error)
        if made:
            self.messages.append((made, 0))
        self._own = None if self.ended else Surroundings()


def _apart_from_caller[T](work: Callable[..., T], *args: Any) -> T:
    callers = Surroundings()
    try:
        sharing.lend = None  # the caller may itself be a worker, but these values are not sent
        return work(*args)
    finally:
        callers.restore()
