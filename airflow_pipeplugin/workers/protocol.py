"""What a parent and its workers say to each other.

Each message belongs to a numbered conversation, in which one request is open at a time. A request with credit is for
a stream: it stays open through `Values` until one of them is marked `pause`, or another reply comes.
"""

from typing import Any, NamedTuple

import msgspec

from airflow_pipeplugin.workers.bundles import Bundle
from airflow_pipeplugin.workers.errors import Failure

CONTROL = 0  # the conversation about the worker itself


class ProtocolError(RuntimeError):
    """A message came that the protocol does not allow at this point."""


class Ask(NamedTuple):
    """Yielded by work that needs a decision from the parent. The answer is sent into the generator."""

    step: int
    summary: Any


# Yielded by work that is getting on but has no value yet, so that it is not taken for hung.
PULSE = object()


class Message(msgspec.Struct):
    conversation: int


class Epoch(Message):
    """Drop all streams and take this seed. The first one also builds the work."""

    seed: int


class Terminate(Message):
    pass


class Length(Message):
    pass


class Item(Message):
    """Send the values of this key, at most `credit` of them."""

    key: Any
    credit: int
    singly: bool = False  # hold no value back, because this work has killed a worker


class Reset(Message):
    """Start an iterable at this position."""

    key: Any


class Next(Message):
    """Send at most `credit` more values. After a `Question` it carries the answer."""

    credit: int
    singly: bool = False
    answer: Any = None


class Done(Message):
    pass


class Size(Message):
    length: int


class Values(Message):
    values: list[Any] | Bundle
    nbytes: int
    seconds: float
    pause: bool = False
    stop: bool = False  # spares a `Stop` of its own


class Question(Message):
    step: int
    summary: Any


class Stop(Message):
    pass


class InvalidState(Message):
    """`Next` came before a reset, or after a stop."""


class Error(Message):
    failure: Failure


class OutOfRange(Error):
    """There is no such item."""


class Working(Message):
    """A notice of what the worker is busy with, and so what to blame if it dies. With none, it is the oldest stream."""


class Log(Message):
    """A notice with the fields of a log record."""

    record: dict[str, Any]


def flattened(message: Message) -> tuple[Any, ...]:
    """To pickle a class, and again to unpickle it, Python goes through the import system."""
    return type(message).__name__, *msgspec.structs.astuple(message)


def rebuilt(kind: str, *fields: Any) -> Message:
    message: Message = globals()[kind](*fields)
    return message


_REPLIES: dict[type[Message], tuple[type[Message], ...]] = {
    Epoch: (Done,),
    Terminate: (Done,),
    Length: (Size,),
    Item: (Values, Question, Stop, OutOfRange),
    Reset: (Done,),
    Next: (Values, Question, Stop, InvalidState),
}


class Client:
    """The parent's side of the conversations with one worker. It holds both sides to the rules."""

    def __init__(self) -> None:
        self.open: dict[int, Message] = {}

    def request(self, request: Message) -> None:
        if earlier := self.open.get(request.conversation):
            raise ProtocolError(f"{type(request).__name__} was sent while {type(earlier).__name__} was still open")
        self.open[request.conversation] = request

    def reply(self, reply: Message) -> None:
        request = self.open.get(reply.conversation)
        if request is None:
            raise ProtocolError(f"{type(reply).__name__} came with no request open")
        if type(reply) not in _REPLIES[type(request)] and type(reply) is not Error:
            raise ProtocolError(f"{type(reply).__name__} is no reply to {type(request).__name__}")
        if not isinstance(reply, Values) or reply.pause or reply.stop:
            del self.open[reply.conversation]
