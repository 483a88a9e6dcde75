"""The parent's handle on a worker."""

from abc import ABC, abstractmethod
from time import monotonic
from typing import Any

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.outbox import Outbox
from airflow_pipeplugin.workers.protocol import Message
from airflow_pipeplugin.workers.server import Role, Server, Surroundings
from airflow_pipeplugin.workers.sharing import nothing_shared


class Worker(ABC):
    def __init__(self, role: Role) -> None:
        self.id = role.id
        self.client = protocol.Client()
        self.heard = monotonic()  # when it last showed progress, or was given work while idle
        self._working_on: int | None = None

    def request(self, request: Message) -> None:
        if not self.client.open:
            self.heard = monotonic()
        self.client.request(request)

    def hear(self, message: Message) -> None:
        self.heard = monotonic()
        if isinstance(message, protocol.Working):
            self._working_on = message.conversation
            return
        self.client.reply(message)
        if self._working_on not in self.client.open:
            self._working_on = None

    def culprit(self) -> int | None:
        """The conversation that the worker was busy with."""
        return self._working_on or min(self.client.open, default=None)

    @abstractmethod
    def unpack(self, value: Any) -> Any: ...


class InlineWorker(Worker):
    """Works in the caller's process, when a reply is wanted, and leaves the caller's generators as they were."""

    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._replies: list[Message] = []
        self._server = Server(role, Outbox(self._replies.append, _as_it_is), lambda error: error)

    def work(self) -> list[Message]:
        """Answer the request of the oldest conversation."""
        callers = Surroundings()
        try:
            with nothing_shared():  # the caller may itself be a worker
                self._server.answer(self.client.open[min(self.client.open)])
            self._server.step_aside()
        finally:
            callers.restore()
        replies = self._replies.copy()
        self._replies.clear()
        return replies

    def unpack(self, value: Any) -> Any:
        return value


def _as_it_is(value: Any) -> tuple[Any, int]:
    return value, 0
