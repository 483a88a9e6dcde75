"""A durable checkpoint after each step of a large state that changes a little. Reports the mean step."""

import os
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

STEPS = 30


def initial(kind: str) -> Any:
    if kind == "dict":
        return {f"key-{number}": number for number in range(100_000)}
    return set(range(1_000_000)) if kind == "set" else np.random.default_rng(0).random(8 * 2**20)


def change(value: Any, step: int) -> None:
    for number in range(step * 10, step * 10 + 10):
        if isinstance(value, set):
            value.add(-number - 1)
        else:
            value[f"key-{number}" if isinstance(value, dict) else number] += 1


def time_steps(step: Callable[[int], None]) -> dict[str, float]:
    step(0)
    written, start = psutil.Process().io_counters().write_chars, time.perf_counter()
    for number in range(1, STEPS + 1):
        step(number)
    seconds = time.perf_counter() - start
    return {"seconds": seconds / STEPS, "bytes": (psutil.Process().io_counters().write_chars - written) / STEPS}


def digest(value: Any) -> int:
    """Of a state that was read back from the disk."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    return zlib.crc32(repr(value if isinstance(value, dict) else sorted(value)).encode())


def save_durably(dump: Callable[[Any, Any], None], state: Any, out: str) -> None:
    with open(f"{out}/new", "wb") as file:
        dump(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{out}/new", f"{out}/state")


def ours(kind: str, out: str) -> dict[str, float]:
    from airflow_pipeplugin.state import Journal

    value = initial(kind)

    def step(number: int) -> None:
        change(value, number)
        journal.commit({"step": number, "value": value})

    with Journal(out) as journal:
        result = time_steps(step)
    return result | {"check": digest(Journal.read(out)["value"])}


def by_hand(kind: str, out: str) -> dict[str, float]:
    value = initial(kind)

    def step(number: int) -> None:
        change(value, number)
        save_durably(lambda state, file: pickle.dump(state, file, 5), {"step": number, "value": value}, out)

    result = time_steps(step)
    with open(f"{out}/state", "rb") as file:
        return result | {"check": digest(pickle.load(file)["value"])}


def torchdata(kind: str, out: str) -> dict[str, float]:
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Steps(torch.utils.data.IterableDataset):
        value = initial(kind)

        def __iter__(self) -> Iterator[int]:
            for number in range(STEPS + 1):
                change(self.value, number)
                yield number

        def state_dict(self) -> dict[str, Any]:
            # torchdata would compare a set with itself, and go on saving its first state.
            return {"value": list(self.value) if kind == "set" else self.value}

        def load_state_dict(self, state: dict[str, Any]) -> None:
            self.value = set(state["value"]) if kind == "set" else state["value"]

    loader = StatefulDataLoader(Steps(), num_workers=1, multiprocessing_context="fork")
    batches = iter(loader)

    def step(_: int) -> None:
        next(batches)
        save_durably(torch.save, loader.state_dict(), out)

    result = time_steps(step)
    (worker,) = torch.load(f"{out}/state", weights_only=False)["_snapshot"]["_worker_snapshots"].values()
    return result | {"check": digest(worker["dataset_state"]["value"])}
