"""What sources of files share: small files are packed into one chunk, and large ones are cut into many."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.joining import join
from airflow_pipeplugin.data.sources.base import Chunks, Source, chunk_size
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.sources.listing import check_unchanged, pack, unpack
from airflow_pipeplugin.data.sources.paths import find_files
from airflow_pipeplugin.data.stream import Setting

# Opening a file costs about as much as reading this many bytes, which also bounds the files in a chunk.
OPENING_COST = 4096
# A larger input is not read an extra time just so that a retry can get past a chmod.
DIGESTED_BYTES, DIGESTED_FILES = 64 << 20, 2000


@dataclass(frozen=True, kw_only=True)
class FileSource(Source):
    suffixes: ClassVar[tuple[str, ...]] = ()  # which files of a folder are of this format; empty for all
    finest_cut: ClassVar[int] = 0  # a pipe that asks for smaller chunks than this does not get them

    paths: tuple[Any, ...] = field(kw_only=False)
    chunk_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.chunk_bytes is not None and self.chunk_bytes < 1:
            raise ValueError(f"{self.name}: chunk_bytes must be at least 1, not {self.chunk_bytes}")

    def freeze(self, setting: Setting, taken: Set[bytes] = frozenset()) -> bytes:
        return self._listing([file for file in self._find(setting) if not (taken and file.is_among(taken))], setting)

    def freeze_again(self, setting: Setting, taken: Set[bytes]) -> bytes:
        return self._listing([file for file in self._find(setting) if file.is_among(taken)], setting)

    @collector_paused()
    def _find(self, setting: Setting) -> list[File]:
        return find_files(self.paths, setting, self.suffixes, may_be_empty=self.only_new)

    def _listing(self, files: list[File], setting: Setting) -> bytes:
        on_disk = [file for file in files if file.touched]
        if self.only_new or (len(on_disk) <= DIGESTED_FILES and sum(file.size for file in on_disk) <= DIGESTED_BYTES):
            for file in on_disk:
                file.digest = file.digest or file.read_digest()
        largest = max(setting.largest_chunk, self.finest_cut)
        estimates = list(map(self.estimate, files))
        size = self.chunk_bytes or min(max(chunk_size(sum(estimates)), setting.smallest_chunk), largest)
        large = [file for file, estimate in zip(files, estimates, strict=True) if estimate > size]
        for file, layout in zip(large, _for_each(large, lambda file: self.survey(file, size)), strict=True):
            file.layout = layout
        return pack(files, size)

    def open(self, listing: bytes, setting: Setting, *, verify: bool, arrow: bool = False) -> Chunks:
        files, size = unpack(listing)
        if verify:
            check_unchanged(files)
        return self.chunks(files, size, arrow)

    def identities(self, listing: bytes) -> list[bytes]:
        return [identity for file in unpack(listing)[0] for identity in file.identities()]

    def estimate(self, file: File) -> int:
        """Roughly how many bytes of records the file holds."""
        return file.size

    def survey(self, file: File, size: int) -> Any:
        """What workers need in order to read a large file in parts of `size` bytes; None to read it whole."""
        return None

    @abstractmethod
    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks: ...


class Chunk(NamedTuple):
    files: range
    part: Any = None  # of the one file; None for whole files


class FileChunks(Chunks):
    """Subclasses read their format. Those that survey large files also override the methods on parts."""

    def __init__(self, source: FileSource, files: list[File], size: int) -> None:
        self.files = files
        self.size = size
        self.estimate = source.estimate
        self.runs = list(_pack_small(source, files, size))
        counts = (1 if files[run[0]].layout is None else self.count_pieces(files[run[0]]) for run in self.runs)
        self.first_pieces = list(accumulate(counts, initial=0))

    @abstractmethod
    def read_whole(self, file: File) -> list[Block]: ...

    def count_pieces(self, file: File) -> int:
        raise NotImplementedError

    def parts(self, file: File, piece: int, start: int) -> Iterator[Any]:
        """The parts of one of a large file's pieces, from number `start` on."""
        raise NotImplementedError

    def read_part(self, file: File, part: Any) -> Block:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.first_pieces[-1]

    def weight(self, piece: int) -> int:
        index = bisect_right(self.first_pieces, piece) - 1
        pieces = self.first_pieces[index + 1] - self.first_pieces[index]
        return max(1, sum(self.estimate(self.files[number]) for number in self.runs[index]) // pieces)

    def split(self, piece: int, start: int = 0) -> Iterator[Chunk]:
        index = bisect_right(self.first_pieces, piece) - 1
        run = self.runs[index]
        file = self.files[run[0]]
        if file.layout is None:
            return iter([Chunk(run)][start:])
        return (Chunk(run, part) for part in self.parts(file, piece - self.first_pieces[index], start))

    def read(self, chunk: Chunk) -> Block:
        if chunk.part is not None:
            return self.read_part(self.files[chunk.files[0]], chunk.part)
        files = self.files[chunk.files.start : chunk.files.stop]
        return join([block for blocks in _for_each(files, self.read_whole) for block in blocks])

    def describe(self, chunk: Chunk) -> str:
        first, last = self.files[chunk.files[0]].path, self.files[chunk.files[-1]].path
        if chunk.part is not None:
            return f"{first}, {chunk.part}"
        return first if first == last else f"{first} to {last}"


def _for_each[T](files: list[File], work: Callable[[File], T]) -> list[T]:
    """Several at once on an object store, where most of the time goes into waiting."""
    return list(files[0].folder.each(work, files) if len(files) > 1 else map(work, files))


def _pack_small(source: FileSource, files: list[File], size: int) -> Iterator[range]:
    """Runs of small files that fill a chunk, and each surveyed file by itself."""
    start, filled = 0, 0
    opening = min(OPENING_COST, size // 256)
    for number, file in enumerate(files):
        cost = source.estimate(file) + opening if file.layout is None else size + 1
        if number > start and filled + cost > size:
            yield range(start, number)
            start, filled = number, 0
        filled += cost
    if files:
        yield range(start, len(files))
