"""Batches, as a rule of 64, from an indexed dataset or a stream. Contenders report the seconds of an epoch."""

import os
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

BATCH, WORKERS = 64, 2
SHAPES = {"small": ((32,), np.float32, 100_000), "large": ((3, 224, 224), np.uint8, 512)}


class Samples:
    def __init__(self, kind: str, batches: int, size: int = BATCH) -> None:
        shape, dtype, distinct = SHAPES[kind]
        self.values = np.random.default_rng(0).integers(0, 255, (distinct, *shape), dtype=np.uint8).astype(dtype)
        self.length, self.distinct = batches * size, distinct

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.values[index % self.distinct], index


def stream_of(samples: Samples) -> Any:
    """An iterable dataset that shares the samples out among its workers, and keeps its position."""
    from torch.utils.data import IterableDataset, get_worker_info

    class Stream(IterableDataset):
        read = 0

        def __iter__(self) -> Iterator[tuple[Any, int]]:
            first, step = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
            for index in range(first, len(samples), step)[self.read :]:
                self.read += 1
                yield samples[index]

        def state_dict(self) -> dict[str, int]:
            return {"read": self.read}

        def load_state_dict(self, state: dict[str, int]) -> None:
            self.read = state["read"]

    return Stream()


def numpy_collate(items: list[tuple[Any, int]]) -> tuple[Any, Any]:
    values, labels = zip(*items, strict=True)
    return np.array(values), np.array(labels)


def joined_collate(items: list[tuple[Any, int]]) -> tuple[Any, Any]:
    """Our own way to stack, less the check that the samples are alike."""
    values, labels = zip(*items, strict=True)
    return np.ndarray((len(values), *values[0].shape), values[0].dtype, bytearray().join(values)), np.array(labels)


def consume(batches: Iterable[Any]) -> dict[str, Any]:
    start = time.perf_counter()
    if "UNTIMED" in os.environ:
        return {"check": digest(batches)}
    for _values, labels in batches:
        int(labels[0])
    return {"seconds": time.perf_counter() - start}


def digest(batches: Iterable[Any]) -> tuple[list[Any], int]:
    """The layouts of the batches and a sum of their samples' checksums, since each tool shuffles in its own way."""
    layouts, total = set(), 0
    for batch in batches:
        values, labels = map(np.asarray, batch)
        layouts.add((values.shape, values.dtype.name, labels.shape, labels.dtype.name))
        total += sum(map(zlib.crc32, values, labels.tolist(), strict=True))  # each starts from its label
    return sorted(layouts), total


def as_tensors(batches: Iterable[Any]) -> Iterable[Any]:
    """Cuts long numpy batches into ones of 64, so that a tuned peer may send several in one message."""
    from torch import from_numpy

    def cut() -> Iterable[Any]:
        for values, labels in batches:
            for start in range(0, len(labels), BATCH):
                yield from_numpy(values[start : start + BATCH]), from_numpy(labels[start : start + BATCH])

    return cut()


def ours(kind: str, batches: int, workers: int = WORKERS, size: int = BATCH) -> dict[str, Any]:
    import torch  # noqa: F401

    from airflow_pipeplugin import Loader

    return consume(Loader(Samples(kind, batches, size), size, shuffle=True, num_workers=workers, tensors=True))


def ours_stream(kind: str, batches: int, workers: int = WORKERS) -> dict[str, Any]:
    from airflow_pipeplugin import Loader

    return consume(Loader(stream_of(Samples(kind, batches)), BATCH, num_workers=workers, tensors=True))


def torch(kind: str, batches: int, collate: str = "", workers: int = WORKERS, size: int = BATCH) -> dict[str, Any]:
    from torch.utils.data import DataLoader

    return _torch_style(DataLoader, Samples(kind, batches, size), collate, workers, size)


def torchdata(kind: str, batches: int, collate: str = "", workers: int = WORKERS) -> dict[str, Any]:
    from torchdata.stateful_dataloader import StatefulDataLoader

    return _torch_style(StatefulDataLoader, Samples(kind, batches), collate, workers)


def torchdata_stream(kind: str, batches: int, collate: str = "", workers: int = WORKERS) -> dict[str, Any]:
    from torchdata.stateful_dataloader import StatefulDataLoader

    return _torch_style(StatefulDataLoader, stream_of(Samples(kind, batches)), collate, workers)


def _torch_style(loader: Any, samples: Any, collate: str, workers: int, size: int = BATCH) -> dict[str, Any]:
    shuffle = isinstance(samples, Samples)
    # By Python's default, a fork server, each worker would import torch again and be sent the dataset.
    options = {"shuffle": shuffle, "num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    if collate:
        return consume(as_tensors(loader(samples, BATCH * 16, collate_fn=globals()[collate], **options)))
    return consume(loader(samples, size, **options))


def grain(kind: str, batches: int) -> dict[str, Any]:
    import grain
    from absl import flags

    flags.FLAGS(["grain"])
    batched = grain.MapDataset.source(Samples(kind, batches)).shuffle(seed=0).batch(BATCH)
    threads = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return consume(batched.to_iter_dataset(threads).mp_prefetch(grain.MultiprocessingOptions(num_workers=WORKERS)))


def spdl(kind: str, batches: int) -> dict[str, Any]:
    from spdl.pipeline import PipelineBuilder

    samples, step = Samples(kind, batches), BATCH * (16 if kind == "small" else 1)

    def index_lists() -> Iterable[list[int]]:
        order = np.random.default_rng(0).permutation(len(samples))
        for start in range(0, len(order), step):
            yield order[start : start + step].tolist()

    def load(indices: list[int]) -> tuple[Any, Any]:
        items = [samples[index] for index in indices]
        if kind == "small":
            return numpy_collate(items)
        return np.stack([values for values, _ in items]), np.array(indices)  # np.stack frees the GIL

    builder = PipelineBuilder().add_source(index_lists()).pipe(load, concurrency=WORKERS, output_order="input")
    pipeline = builder.add_sink(4).build(num_threads=WORKERS)
    batches_of_64 = as_tensors(pipeline)
    with pipeline.auto_stop():
        return consume(batches_of_64)
