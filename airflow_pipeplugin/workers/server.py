"""A worker's side of the protocol."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from airflow_pipeplugin.workers import protocol, sharing
from airflow_pipeplugin.workers.errors import Failure
from airflow_pipeplugin.workers.info import WorkerInfo, get_worker_info, set_worker_info
from airflow_pipeplugin.workers.outbox import Outbox
from airflow_pipeplugin.workers.protocol import PULSE, Ask, Message
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals, seed_worker

Work = Callable[[Any], Generator[Any, Any]]

REQUEST_BYTES = 8 << 20  # a request is paused once it has sent this much, whatever its credit


class OutOfRangeError(IndexError):
    """Raised by work for a key that it has no item for."""


@dataclass(frozen=True)
class Role:
    """What a worker is to be."""

    make_work: Callable[[], Work]
    id: int
    workers: int
    dataset: Any = None


class Surroundings:
    """The process-wide state that a stream sees, set aside while other code runs."""

    def __init__(self) -> None:
        self._generators, self._info, self._lend = capture_globals(), get_worker_info(), sharing.lend

    def restore(self) -> None:
        restore_globals(self._generators)
        set_worker_info(self._info)
        sharing.lend = self._lend


@dataclass
class _Stream:
    values: Generator[Any, Any]
    surroundings: Surroundings | None = None


class Server:
    def __init__(self, role: Role, outbox: Outbox) -> None:
        self._role, self._outbox = role, outbox
        self._work: Work | None = None
        self._streams: dict[int, _Stream] = {}
        self._current: _Stream | None = None

    def answer(self, request: Message) -> None:
        conversation = request.conversation
        if self._streams and min(self._streams) < conversation:
            self._outbox.send(protocol.Working(conversation))
        reply: Message | None
        try:
            reply = self._serve(request)
        except Exception as error:
            self._end(conversation)
            missing = isinstance(error, OutOfRangeError) and isinstance(request, protocol.Item)
            reply = (protocol.OutOfRange if missing else protocol.Error)(conversation, Failure.of(error))
        if reply:
            self._outbox.flush()
            try:
                self._outbox.send(reply)
            except Exception as error:
                self._outbox.send(protocol.Error(conversation, Failure.of(error)))

    def _serve(self, request: Message) -> Message | None:
        conversation = request.conversation
        match request:
            case protocol.Item(key=key, credit=credit, singly=singly) if self._work:
                self._outbox.begin(conversation)
                self._step_aside()
                self._current = self._streams[conversation] = _Stream(self._work(key))
                return self._run(conversation, credit, singly, None)
            case protocol.Next(credit=credit, singly=singly, answer=answer) if conversation in self._streams:
                self._outbox.begin(conversation)
                self._turn_to(self._streams[conversation])
                return self._run(conversation, credit, singly, answer)
            case protocol.Reset(key=key) if self._work:
                self._step_aside()
                self._current = self._streams[conversation] = _Stream(self._work(key))
            case protocol.Length():
                return protocol.Size(conversation, len(self._role.dataset))
            case protocol.Epoch(seed=seed):
                self._start_epoch(seed)
            case protocol.Terminate():
                self._end_all()
            case protocol.Next():
                return protocol.InvalidState(conversation)
            case _:
                raise protocol.ProtocolError(f"The worker is not ready for {type(request).__name__}")
        return protocol.Done(conversation)

    def _run(self, conversation: int, credit: int, singly: bool, answer: Any) -> Message | None:
        outbox, advance, sent = self._outbox, self._streams[conversation].values.send, 0
        for made in range(1, credit + 1):
            try:
                value = advance(answer)
                while value is PULSE:
                    outbox.send(protocol.Working(conversation))
                    value = advance(None)
            except StopIteration:
                self._end(conversation)
                return None if outbox.flush(stop=True) else protocol.Stop(conversation)
            if type(value) is Ask:
                return protocol.Question(conversation, value.step, value.summary)
            answer = None
            sent += outbox.put(value)
            # A first value may well be the only one, so its size alone neither sends it nor pauses the stream.
            if made == credit or (made > 1 and sent >= REQUEST_BYTES):
                break
            if singly or outbox.late() or (made > 1 and outbox.full()):
                outbox.flush()
        outbox.flush(pause=True)
        return None

    def _start_epoch(self, seed: int) -> None:
        self._end_all()
        role = self._role
        seed_worker(seed, role.id)
        set_worker_info(WorkerInfo(role.id, role.workers, seed, role.dataset))
        self._work = self._work or role.make_work()

    def _step_aside(self) -> None:
        """Call before other code uses the global generators."""
        if self._current:
            self._current.surroundings, self._current = Surroundings(), None

    def _turn_to(self, stream: _Stream) -> None:
        if stream is not self._current:
            self._step_aside()
            if stream.surroundings:
                stream.surroundings.restore()
            self._current = stream

    def _end(self, conversation: int) -> None:
        if self._streams.pop(conversation, None) is self._current:
            self._current = None

    def _end_all(self) -> None:
        self._streams.clear()
        self._current = None
