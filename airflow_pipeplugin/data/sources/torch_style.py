"""Torch-style datasets as a source. Workers fetch from an indexed one; an iterable one is read by the parent."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Pins, Unfetched, lines_of
from airflow_pipeplugin.data.libraries import is_instance, is_tensor
from airflow_pipeplugin.data.sources.base import Chunks, Source, chunk_size, round_up
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state.codec import SCALARS

# Few, because a sample may be a whole image.
LARGE_CHUNK_SAMPLES = 256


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
    """With a seed, the indices are permuted. A chunk has a multiple of `grain` samples."""

    def __init__(self, dataset: Any, *, grain: int = 1, seed: int | None = None) -> None:
        self.dataset = dataset
        self._length = len(dataset)
        self._size = round_up(chunk_size(self._length, LARGE_CHUNK_SAMPLES), grain)
        self._order = None
        if seed is not None and self._length:
            from airflow_pipeplugin.data.permutation import Permutation

            self._order = Permutation(self._length, seed)

    def __len__(self) -> int:
        return -(-self._length // self._size)

    def read(self, chunk: int) -> Block:
        from airflow_pipeplugin.data.loader.datasets import at_index, fetch
        from airflow_pipeplugin.data.stages.rows import is_outside_trouble

        dataset, indices = self.dataset, self._indices(chunk)
        places = Pins([TorchStyle.name], [index + 1 for index in indices])
        if in_bulk := hasattr(dataset, "__getitems__"):
            with suppress(Exception):  # one by one, below, the error comes again with its index
                samples = [_fresh(sample) for sample in fetch(dataset, indices.copy())]  # it may sort them
                return Block(samples, range(len(samples)), places)
        block = Block(samples := list[Any](), origins := list[int](), places)
        for origin, index in enumerate(indices):
            try:
                for sample in fetch(dataset, [index]) if in_bulk else (dataset[index],):
                    samples.append(_fresh(sample))
                    origins.append(origin)
            except Exception as raised:
                error = raised if in_bulk else at_index(raised, dataset, index)
                if is_outside_trouble(error):
                    raise error  # noqa: B904 - it is the same error
                cause = f"{type(error).__name__}: {error}"
                block.bad.append(Unfetched(*places(origin), cause, f"index {index}", origin, error=error))
        return block

    def describe(self, chunk: int) -> str:
        indices = self._indices(chunk)
        return f"from_dataset, indices {indices if self._order else f'{indices[0]} to {indices[-1]}'}"

    def _indices(self, chunk: int) -> list[int]:
        start, stop = chunk * self._size, min((chunk + 1) * self._size, self._length)
        return list(self._order.between(start, stop).tolist() if self._order else range(start, stop))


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
        return Block(chunk.samples, range(len(chunk.samples)), lines_of(TorchStyle.name, chunk.first + 1))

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
            size = round_up(chunk_size(first, LARGE_CHUNK_SAMPLES), self.grain)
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


def _fresh(sample: Any) -> Any:
    """A copy that a function may change. `deepcopy` would take all of the tensor that a sample is a row of."""
    kind = type(sample)
    if kind is dict:
        return {key: value if type(value) in SCALARS else _fresh(value) for key, value in sample.items()}
    if kind is list or kind is tuple:
        return kind([value if type(value) in SCALARS else _fresh(value) for value in sample])
    if is_instance(sample, "numpy", "ndarray"):
        return sample.copy()
    if is_tensor(sample):
        return sample.clone()
    return _fresh(dict(sample.items())) if isinstance(sample, Mapping) else sample
