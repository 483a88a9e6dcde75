"""What the runtime and the data layer know of each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from airflow_pipeplugin.data.references import Blob, Conn
from airflow_pipeplugin.state import connections

if TYPE_CHECKING:
    from airflow_pipeplugin.data.block import Rejected
    from airflow_pipeplugin.state.storage import Storage

LARGE_CHUNK_BYTES = 2 << 20


class InputChangedError(Exception):
    """The input differs from the one that the saved progress was made on, so the task must start over."""

    has_place = True


class _NoBlobs(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise LookupError(f"the blob {name!r} has a value only in a job; outside one, pass the value")


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What a pipe or loader is handed by the task that runs it. The defaults serve one that is iterated by itself."""

    seed: int = 0  # differs for each task, feed and pass
    workers: int | None = None  # None leaves the choice to the pipe or loader; 0 works in this process
    first_workers: Callable[[int], int] = int  # given this pass's workers, those of the feed's first pass in the run
    blobs: dict[str, Any] = field(default_factory=_NoBlobs)
    render: Callable[[str], str] = str  # fills in a path's template
    allow_pickle: bool = False
    parts: Storage | None = None  # the task's folder for staged files, kept across attempts
    generation: int = 0  # starts the name of every file that this attempt stages
    on_staged: Callable[[str], None] = lambda _: None  # is told of each file in `parts` that the next commit needs
    check_fence: Callable[[], None] = lambda: None  # raises once a newer attempt has taken over
    on_rejected: Callable[[Sequence[Rejected]], None] = lambda _: None  # is told of bad records as they are met
    memory: Storage | None = None  # what this task took in other runs
    run_key: str = ""  # names this task of this run, in the memory and in a sink's folder
    sink_url: str | None = None  # the folder that the pipe writes, which a search for its input passes over
    largest_chunk: int = LARGE_CHUNK_BYTES  # in bytes; a pipe lowers it for its source when it shuffles
    smallest_chunk: int = 1  # a pipe raises it if it calls no function, or to fill the calls of `map_batches`

    @property
    def staging(self) -> Storage:
        """`parts`, for work that is only done in a task."""
        assert self.parts is not None
        return self.parts

    def resolve(self, value: Any) -> Any:
        """What a `Blob` or `Conn` stands for; any other value as it is."""
        if isinstance(value, Blob):
            return self.blobs[value.name]
        if isinstance(value, Conn):
            return connections.provider().connection(value.conn_id)
        return value


@dataclass(frozen=True)
class Progress:
    """How far a pass has come, counting what earlier attempts committed."""

    records: int = 0
    rejected: int = 0
    fraction: float | None = None  # None where the length is not known


class Stream(Protocol):
    """One pass over some data, which can be saved between any two items."""

    def __next__(self) -> Any: ...

    def has_next(self) -> bool:
        """Whether another item will come. Looking ahead changes neither `state()` nor the global generators."""

    def state(self) -> dict[str, Any]:
        """The position after the last item delivered. It may share memory with the stream until the next item."""

    def progress(self) -> Progress: ...

    def close(self) -> None:
        """Stop the workers. It may be called again."""


class Streamable(Protocol):
    """A pipe or a loader."""

    def open(self, setting: Setting, state: dict[str, Any] | None = None) -> Stream:
        """Start a pass, or carry on from a saved one. Raises `InputChangedError` if that no longer fits."""
