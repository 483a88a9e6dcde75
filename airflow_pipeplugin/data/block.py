"""The records of one chunk, with what is needed to say where each came from."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

Record = dict[str, Any]


class Place(NamedTuple):
    """Where a record starts. Lines count from 1; in input that has no lines, records are counted."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


Locate = Callable[[int], Place]


@dataclass(slots=True)
class Pins:
    """Locates records from the files that they come from, and each one's place as one number."""

    files: list[str]
    places: Sequence[int]

    def __call__(self, origin: int) -> Place:
        return unpin(self.files, self.places[origin])


def unpin(files: Sequence[str], place: int) -> Place:
    line, number = divmod(place, len(files))
    return Place(files[number], line)


def lines_of(file: str, first: int = 0) -> Pins:
    """For origins that count the file's lines from `first`."""
    return Pins([file], range(first, sys.maxsize))


@dataclass(frozen=True)
class Rejected:
    """A record that could not be parsed or that a function failed on."""

    file: str
    line: int
    cause: str
    record: str
    origin: int = field(default=0, compare=False, repr=False)  # orders it among the records of its block

    def __str__(self) -> str:
        return f"{Place(self.file, self.line)}: {self.cause}"


@dataclass(frozen=True, kw_only=True)
class Unfetched(Rejected):
    """A record that the user's own code failed to give. Unless it is skipped, the caller gets that very error."""

    error: Exception


class RecordError(ValueError):
    """Input that cannot be read. The message names the file, the line and the cause."""

    has_place = True


@dataclass
class Block:
    """Records as dicts or as a table. `locate(origins[i])` is record i's place, which may be slow to work out."""

    data: list[Record] | pa.Table
    origins: Sequence[int]
    locate: Locate
    bad: list[Rejected] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.data)

    def place(self, index: int) -> Place:
        return self.locate(self.origins[index])

    def records(self) -> list[Record]:
        return self.data if isinstance(self.data, list) else self.data.to_pylist()

    def table(self) -> pa.Table:
        """The records as a table, with nothing dropped or rounded."""
        if not isinstance(self.data, list):
            return self.data
        from airflow_pipeplugin.data.sinks.schema import to_table

        return to_table(self.data, self.place)
