"""Stop part-way through a JSONL corpus, then time the way from the saved state to the next record."""

import json
import time
from collections.abc import Callable, Iterator
from glob import glob
from itertools import islice
from typing import Any

from benchmarks.contenders import hide


class StoppedError(Exception):
    pass


def ours(source: str, position: int, out: str) -> dict[str, Any]:
    """Through `job.run`, so the time includes checking the code and the input, and taking over the journal."""
    from airflow_pipeplugin import Job, read_jsonl

    job, firsts = Job("resume"), []

    @job.epoch.task
    def read(ctx: Any) -> None:
        ctx.resume()
        for record in ctx.feed(read_jsonl(source), workers=0):
            if ctx.attempt > 1:
                raise StoppedError(time.perf_counter(), record["id"])
            if record["id"] == position - 1:
                ctx.checkpoint()
                raise StoppedError

    for _ in range(2):
        start = time.perf_counter()
        try:
            job.run(workspace=out, run_id="one")
        except StoppedError as stopped:
            firsts = stopped.args
    return {"seconds": firsts[0] - start, "check": firsts[1]}


def time_resume(make: Callable[[], Any], position: int) -> dict[str, Any]:
    first = make()
    records = iter(first)
    next(islice(records, position - 1, None))
    state, second = first.state_dict(), make()
    start = time.perf_counter()
    second.load_state_dict(state)
    record = next(iter(second))
    return {"seconds": time.perf_counter() - start, "check": record["id"]}


def hf_streaming(source: str, position: int, **options: Any) -> dict[str, Any]:
    hide("torch")
    from datasets import load_dataset

    files = sorted(glob(f"{source}/*"))
    return time_resume(
        lambda: load_dataset("json", data_files=files, split="train", streaming=True, **options), position
    )


def torchdata(source: str, position: int) -> dict[str, Any]:
    from torch.utils.data import IterableDataset
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Lines(IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            for path in sorted(glob(f"{source}/*")):
                with open(path) as file:
                    yield from map(json.loads, file)

    return time_resume(lambda: StatefulDataLoader(Lines(), batch_size=None), position)


def ours_position(source: str, position: int) -> dict[str, Any]:
    """Only the part of a resume that the peers have too: from a position in memory, through the runtime's interface."""
    from airflow_pipeplugin import read_jsonl
    from airflow_pipeplugin.data.stream import Setting

    pipe = read_jsonl(source)
    first = pipe.open(Setting())
    next(islice(first, position - 1, None))
    state, start = first.state(), time.perf_counter()
    record = next(pipe.open(Setting(), state))
    return {"seconds": time.perf_counter() - start, "check": record["id"]}
