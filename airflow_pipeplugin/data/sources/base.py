"""What every source offers: an input frozen into a listing, and that listing cut into chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any, ClassVar

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.stream import LARGE_CHUNK_BYTES, Setting

SMALL_INPUT_CHUNKS = 256


def chunk_size(total: int, largest: int = LARGE_CHUNK_BYTES) -> int:
    """A small input is cut finely, so that a slow function uses every worker and a kill loses little.

    Once it exceeds the largest size, it is cut more coarsely, since each chunk has a fixed cost.
    """
    return min(max(1, -(-total // SMALL_INPUT_CHUNKS), (total - largest) // 64), largest)


def round_up(records: int, grain: int) -> int:
    return -(-records // grain) * grain


class Chunks(ABC):
    """A sequence of pieces, each of one or more chunks, that depends only on the input.

    `split` runs in the parent and `read` in any worker. Chunks and this object can be pickled.
    """

    seekable = True  # each piece is exactly one chunk
    slow_places = False  # finding a record's place may cost far more than reading its chunk again

    @abstractmethod
    def __len__(self) -> int: ...

    def weight(self, piece: int) -> int:
        """The piece's share of the work. For files it is about the bytes of its records."""
        return 1

    def split(self, piece: int, start: int = 0) -> Iterator[Any]:
        """The piece's chunks from number `start` on. A piece has at least one."""
        return iter([piece][start:])

    def mark(self, chunk: Any) -> Any:
        """A value to save with the position after this chunk, where only reading again can show a change."""
        return None

    def expect(self, chunks: int, mark: Any) -> None:  # noqa: B027
        """Before a resume: the mark that was saved after this many chunks of the current piece."""

    def held_for(self, chunk: Any) -> object:
        """Equal for chunks that are cut from one thing, which a worker reads once and holds. None for any other."""
        return None

    @abstractmethod
    def read(self, chunk: Any) -> Block:
        """Fresh records, which the caller may change. Raises `InputChangedError` if a file has changed."""

    @abstractmethod
    def describe(self, chunk: Any) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Where a pipe's records come from. Building one touches no storage."""

    name: ClassVar[str]

    paths: tuple[Any, ...] = ()  # each as the user gave it
    only_new: bool = False

    @abstractmethod
    def freeze(self, setting: Setting, taken: Set[bytes] = frozenset()) -> Any:
        """The input as it is now, less what other runs have taken, as a compact value that the codec can store."""

    def freeze_again(self, setting: Setting, taken: Set[bytes]) -> Any:
        """The same for a rerun: only what this run has taken."""
        return self.freeze(setting)

    @abstractmethod
    def open(self, listing: Any, setting: Setting, *, verify: bool, arrow: bool = False) -> Chunks:
        """With `verify`, raises `InputChangedError` unless the listing still holds. `arrow` asks for tables."""

    def identities(self, listing: Any) -> list[bytes]:
        """Hashes of 16 bytes that stand for the things in the listing, for later runs' `taken`."""
        return []
