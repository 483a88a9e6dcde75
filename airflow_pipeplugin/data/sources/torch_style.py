"""Torch-style datasets as a source. Workers fetch from an indexed one; an iterable one is read by the parent."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Unfetched, lines_of
from airflow_pipeplugin.data.libraries import is_instance, is_tensor
from airflow_pipeplugin.data.sources.base import Chunks, Source, chunk_size
from airflow_pipeplugin.data.stream import InputChangedError, Setting

# Few, because a sample may be a whole image.
LARGE_CHUNK_SAMPLES = 256
_PLACES = lines_of("from_dataset")
_IMMUTABLE = (str, int, float, bytes)


@dataclass(frozen=True)
class TorchStyle(Source):
    name = "from_dataset"

    dataset: Any

    def freeze(self, setting: Setting, taken: Set[bytes] = frozenset()) -> str:
        from airflow_pipeplugin.data.loader.datasets import is_iterable

        dataset = setting.resolve(self.dataset)
        kind = type(dataset).__qualname__
        return f"an iterable {kind}" if is_iterable(dataset) else f"a {kind} of {len(dataset)} samples"

    def open(self, listing: str, setting: Setting, *, verify: bool, arrow: bool = False) -> Chunks:
        from airflow_pipeplugin.data.loader.datasets import is_iterable

        if verify and (current := self.freeze(setting)) != listing:
            raise InputChangedError(f"from_dataset was given {listing}, and is now given {current}")
        dataset = setting.resolve(self.dataset)
        return IterableChunks(dataset, setting.seed) if is_iterable(dataset) else IndexedChunks(dataset)


class IndexedChunks(Chunks):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.length = len(dataset)
        self.size = chunk_size(self.length, LARGE_CHUNK_SAMPLES)

    def __len__(self) -> int:
        return -(-self.length // self.size)

    def read(self, chunk: int) -> Block:
        from airflow_pipeplugin.data.loader.datasets import fetch
        from airflow_pipeplugin.data.stages.rows import is_outside_trouble

        indices = self._indices(chunk)
        if hasattr(self.dataset, "__getitems__"):
            with suppress(Exception):  # one by one, below, the error comes again with its index
                return _block(indices.start, [_fresh(sample) for sample in fetch(self.dataset, list(indices))])
        block = Block(samples := list[Any](), lines := list[int](), _PLACES)
        for line, index in enumerate(indices, indices.start + 1):
            try:
                samples.extend(map(_fresh, fetch(self.dataset, [index])))
                lines.append(line)
            except Exception as error:
                if is_outside_trouble(error):
                    raise
                cause = f"{type(error).__name__}: {error}"
                block.bad.append(Unfetched(*_PLACES(line), cause, f"index {index}", line, error=error))
        return block

    def describe(self, chunk: int) -> str:
        indices = self._indices(chunk)
        return f"from_dataset, indices {indices[0]} to {indices[-1]}"

    def _indices(self, chunk: int) -> range:
        return range(chunk * self.size, min((chunk + 1) * self.size, self.length))


class Samples(NamedTuple):
    first: int
    samples: list[Any]
    digest: int  # of these and all before them


class IterableChunks(Chunks):
    """One piece. Its chunks grow as it goes on, since its length is not known."""

    seekable = False
    grain = 1  # a chunk has a multiple of this many samples

    def __init__(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed
        self._expected: tuple[int, int] | None = None

    def __len__(self) -> int:
        return 1

    def split(self, piece: int, start: int = 0) -> Iterator[Samples]:
        chunks = self._chunks()
        skipped = deque(enumerate(islice(chunks, start), 1), maxlen=1)
        if self._expected and self._expected[0] == start and [(n, c.digest) for n, c in skipped] != [self._expected]:
            raise InputChangedError(
                f"The {type(self.dataset).__name__} of from_dataset was read again up to the last commit, "
                "and gave other samples than before"
            )
        return chunks

    def mark(self, chunk: Samples) -> int:
        return chunk.digest

    def expect(self, chunks: int, mark: Any) -> None:
        self._expected = chunks, mark

    def read(self, chunk: Samples) -> Block:
        return _block(chunk.first, chunk.samples)

    def describe(self, chunk: Samples) -> str:
        return f"from_dataset, samples {chunk.first + 1} to {chunk.first + len(chunk.samples)}"

    def _chunks(self) -> Iterator[Samples]:
        from airflow_pipeplugin.data.loader.datasets import is_stateful, private_copy, rest_of
        from airflow_pipeplugin.data.loader.digest import digest
        from airflow_pipeplugin.workers.errors import located
        from airflow_pipeplugin.workers.seeds import OwnGenerators

        generators, first, seen = OwnGenerators(self.seed), 0, 0
        with generators:
            source = rest_of(iter(private_copy(self.dataset) if is_stateful(self.dataset) else self.dataset))
        for number in count():
            size = -(-chunk_size(first, LARGE_CHUNK_SAMPLES) // self.grain) * self.grain
            samples: list[Any] = []
            try:
                with generators:
                    samples.extend(map(_fresh, islice(source, size)))
            except Exception as error:
                raise located(error, f"at sample {first + len(samples) + 1} of from_dataset")  # noqa: B904
            if samples or not number:
                yield Samples(first, samples, seen := digest(samples, seen))
            if len(samples) < size:
                return
            first += size


def _block(first: int, samples: list[Any]) -> Block:
    return Block(samples, range(first + 1, first + 1 + len(samples)), _PLACES)


def _fresh(sample: Any) -> Any:
    """A copy that a function may change. `deepcopy` would take all of the tensor that a sample is a row of."""
    if isinstance(sample, _IMMUTABLE):
        return sample
    if is_instance(sample, "numpy", "ndarray"):
        return sample.copy()
    if isinstance(sample, (dict, Mapping)):  # the first is quicker to tell
        return {key: _fresh(value) for key, value in sample.items()}
    if type(sample) in (list, tuple):
        return type(sample)(map(_fresh, sample))
    return sample.clone() if is_tensor(sample) else sample
