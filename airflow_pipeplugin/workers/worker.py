"""The parent's handle on a worker process."""

import signal
from collections.abc import Callable
from time import monotonic
from typing import Any

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.process import launch
from airflow_pipeplugin.workers.protocol import Message
from airflow_pipeplugin.workers.server import Role

_GRACE_SECONDS = 1.0


class Worker:
    def __init__(self, role: Role, start_method: str) -> None:
        self.id = role.id
        self.client = protocol.Client()
        self.heard = monotonic()  # when it last showed progress, or was given work while idle
        self._working_on: int | None = None
        self._deadline = 0.0
        self._process, self._channel, self._reap = launch(role, start_method, self)

    def request(self, request: Message) -> None:
        if not self.client.open:
            self.heard = monotonic()
        self.client.request(request)
        try:
            self._channel.send(request)
        except Exception:
            del self.client.open[request.conversation]
            raise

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

    def fileno(self) -> int:
        return self._channel.fileno()

    def receive(self) -> Message | None:
        return self._channel.receive(0)

    def unpack(self, value: Any) -> Any:
        return self._channel.unpack(value)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def dismiss(self) -> None:
        """Let an idle worker leave in good order. Nobody wants what a busy one is making."""
        if not self._reap.still_active():
            return
        if set(self.client.open) <= {protocol.CONTROL}:
            self._channel.send(protocol.Terminate(protocol.CONTROL))
            self._deadline = monotonic() + _GRACE_SECONDS
        else:
            self._process.kill()

    def end(self, last_words: Callable[[Message], object]) -> str:
        """Wait for a dismissed worker, or kill it. Says how it ended."""
        if not self._reap.still_active():
            return "has ended"
        try:
            while message := self._channel.receive(max(0, self._deadline - monotonic())):
                last_words(message)
        except EOFError:
            self._process.join(_GRACE_SECONDS)  # it is exiting, and a kill might hide why
        finally:
            code = self._reap()
        return f"was killed by {_signal_name(-code)}" if code and code < 0 else f"exited with code {code}"


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
