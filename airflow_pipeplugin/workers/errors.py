"""Exceptions on their way from a worker to the caller."""

import pickle
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


class WorkerDiedError(RuntimeError):
    """The same work ended three workers."""


class WorkerTimeoutError(WorkerDiedError, TimeoutError):
    """The same work ended three workers, the last by hanging."""


@dataclass(frozen=True)
class Failure:
    """An exception in a form that can always be sent."""

    lineage: list[tuple[str, str, int]]  # module, name and id of its class, and of each base
    message: str
    trace: str
    whole: bytes | None
    args: bytes | None
    attributes: dict[str, bytes | None]
    cause: Failure | None

    @classmethod
    def of(cls, error: BaseException, depth: int = 3) -> Failure:
        return cls(
            lineage=[(kind.__module__, kind.__qualname__, id(kind)) for kind in type(error).__mro__],
            message=_text(error),
            trace="".join(traceback.format_exception(error)).rstrip(),
            whole=_dumps(error),
            args=_dumps(error.args),
            attributes={name: _dumps(value) for name, value in vars(error).items()},
            cause=cls.of(error.__cause__, depth - 1) if error.__cause__ and depth else None,
        )

    def rebuild(self) -> BaseException:
        """An exception of the same type and message, even if its class cannot be called or pickled."""
        error = _loads(self.whole)
        if not isinstance(error, BaseException) or _text(error) != self.message:
            error = self._assemble()
        error.__cause__ = self.cause.rebuild() if self.cause else None
        return error

    def _assemble(self) -> BaseException:
        kind = self._nearest_class()
        module, name, _ = self.lineage[0]
        if kind.__qualname__ == name:
            for args in (_loads(self.args) or (), (self.message,)):
                with suppress(Exception):
                    if str(error := self._instance(kind, args)) == self.message:
                        return error
        namespace = {"__module__": module, "__qualname__": name, "__str__": lambda _: self.message}
        try:
            return self._instance(type(name.rpartition(".")[2], (kind,), namespace), (self.message,))
        except Exception:
            return RuntimeError(f"{name}: {self.message}")

    def _instance(self, kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
        error = kind.__new__(kind, *args)
        error.args = args
        vars(error).update({name: _loads(data) for name, data in self.attributes.items()})
        return error

    def _nearest_class(self) -> type[BaseException]:
        known = list(_subclasses(BaseException))
        for module, name, identity in self.lineage:
            if matches := [kind for kind in known if (kind.__module__, kind.__qualname__) == (module, name)]:
                # Local classes may share a name. After a fork, the right one has the same id.
                return next((kind for kind in matches if id(kind) == identity), matches[-1])
        return Exception


def raised(failure: Failure, worker: str) -> BaseException:
    """The exception that the caller gets for an error reply."""
    error = failure.rebuild()
    error.add_note(f"In {worker}:\n{failure.trace}")
    return error


def located[Error: BaseException](error: Error, place: str) -> Error | RuntimeError:
    """The error with the place in its message. If it has a closer one there, or allows no change, in a note."""
    if isinstance(error, StopIteration):  # raised as it is, it would end the caller's loop
        stopped = RuntimeError("User code raised StopIteration")
        stopped.__cause__ = error
        return located(stopped, place)
    if getattr(error, "has_place", False) or not _extend_message(error, place):
        error.add_note(f"Raised {place}")
    vars(error)["has_place"] = True
    return error


class _Placed(str):
    """Shows a place after its text, and still equals that text, for code that looks at an error's fields."""

    place = ""

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.place})"

    def __repr__(self) -> str:  # a KeyError shows the repr of its key
        return f"{super().__repr__()} ({self.place})"


def _placed(text: str, place: str) -> _Placed:
    placed = _Placed(text)
    placed.place = place
    return placed


def _extend_message(error: BaseException, place: str) -> bool:
    """Try the fields from which some classes word their message, and then `args`."""
    for name in ("strerror", "reason", "msg", "message"):
        if isinstance(text := getattr(error, name, None), str):
            with suppress(AttributeError):  # it is read-only
                setattr(error, name, _placed(text, place))
            if place in _text(error):
                return True
    args = error.args
    error.args = (_placed(args[0], place),) if len(args) == 1 and isinstance(args[0], str) else (*args, place)
    if not (shown := place in _text(error)):
        error.args = args
    return shown


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _subclasses(subclass)


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<unprintable>"


def _dumps(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _loads(data: bytes | None) -> Any:
    try:
        return None if data is None else pickle.loads(data)
    except Exception:
        return None
