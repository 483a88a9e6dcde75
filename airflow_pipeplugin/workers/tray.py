"""What has come of one stream of values, wherever they are made."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.errors import located

Decide = Callable[[Any, int, Any], Any]

ITEM_CREDIT = 1024  # values; large ones meet the limit on bytes first


class Tray(ABC):
    def __init__(self, item: Any) -> None:
        self.item = item
        self.messages: deque[tuple[Any, int]] = deque()  # a deque or bundle of values, and their size
        self.question: protocol.Question | protocol.Ask | None = None
        self.answers: dict[int, Any] = {}
        self.ended = False
        self.error: BaseException | None = None

    @abstractmethod
    def drive(self, credit: int, prefetch: int) -> None:
        """Move the work on. At most `credit` values are read ahead, and by a worker at least `prefetch`."""

    @property
    def waiting(self) -> bool:
        """Whether a worker has yet to answer."""
        return False

    def answer(self, decide: Decide | None) -> None:
        """Decide the open question, unless that has been done."""
        if not self.question or self.question.step in self.answers:
            return
        try:
            if decide is None:
                raise protocol.ProtocolError("The work asked a question, and the stream has no decide=")
            self.answers[self.question.step] = decide(self.item, self.question.step, self.question.summary)
        except Exception as error:
            self.fail(error)

    def peek(self) -> Any:
        """The next value of a long stream, or None. Those send no bundles."""
        return self.messages[0][0][0] if self.messages else None

    def pop(self) -> Any:
        values = self.messages[0][0]
        if len(values) == 1:
            self.messages.popleft()
        return values.popleft()

    def fail(self, error: BaseException) -> None:
        self.error, self.ended = self.error or error, True

    def check(self, describe: Callable[[Any], str]) -> None:
        """Raise the stream's error, if it has one, with its place."""
        if self.error is not None:
            raise located(self.error, f"while working on {describe(self.item)}")
