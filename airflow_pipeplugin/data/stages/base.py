"""The two kinds of stage: those that need only their own chunk, and scans."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from airflow_pipeplugin.arguments import is_whole

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows
    from airflow_pipeplugin.data.stream import Setting

Function = Callable[..., Any]

MOST_QUESTIONS = 2  # that a scan asks about one chunk


@dataclass(frozen=True)
class Stage:
    """One call in a pipe. Its positional fields are the call's arguments, and its keyword-only fields the options."""

    name: ClassVar[str]
    order_dependent: ClassVar[bool] = False
    args: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def function(self) -> Function | None:
        """The function or class that the stage calls. `apply` and `scan` get it built, and bound to `args`."""
        return None

    def apply(self, rows: Rows, fn: Function) -> Rows:
        raise NotImplementedError


class Decider(Protocol):
    """The parent's half of a scan. Deciding runs ahead of what has been delivered; only `commit` moves the state."""

    def decide(self, summary: Any) -> tuple[Any, Any]:
        """The answer, and the change to commit once the chunk has been delivered. Of several, the last one counts."""

    def commit(self, change: Any) -> None: ...

    def state(self) -> Any: ...


class Scan(Stage):
    """A stage whose work on a chunk depends on the chunks before it."""

    order_dependent: ClassVar[bool] = True

    def scan(self, rows: Rows, fn: Function) -> Generator[Any, Any, Rows]:
        """The worker's half: yield summaries of the chunk, receive the answer to each, and return the result."""
        raise NotImplementedError

    def decider(self, state: Any, setting: Setting) -> Decider:
        """`state` is None at the start of a pass."""
        raise NotImplementedError


def any_function(stages: Iterable[Stage]) -> bool:
    return any(stage.function() for stage in stages)


def require_count(value: Any, what: str, least: int = 1) -> None:
    if not is_whole(value):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{what} must be at least {least}, not {value!r}")


def require_callable(value: object, stage: str) -> None:
    if not callable(value):
        raise TypeError(f"{stage} takes a function or a class, not {value!r}")
    if any(map(iscoroutinefunction, (value, value.__call__))):
        raise TypeError(f"{stage} cannot await {value!r}; give a plain function, which may call asyncio.run")


def leaves(value: Any) -> Iterator[Any]:
    """The values inside plain dicts, lists and tuples: wherever a `Blob` or `Conn` may stand."""
    if type(value) in (dict, list, tuple):
        for member in value.values() if type(value) is dict else value:
            yield from leaves(member)
    else:
        yield value


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: map_leaves(change, member) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(change, member) for member in value)
    return change(value)
