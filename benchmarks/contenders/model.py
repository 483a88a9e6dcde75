"""A model and its optimizer, 600 MB that all change in each step: a durable checkpoint, and a resume from one."""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from statistics import mean
from typing import Any

import torch

from benchmarks.contenders.checkpoint import save_durably
from benchmarks.contenders.resume import StoppedError

WIDTH, LAYERS, STEPS = 2048, 12, 8


def build(layers: int = LAYERS) -> tuple[Any, Any]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(layers)))
    return model, torch.optim.AdamW(model.parameters(), fused=True)


def train(model: Any, optimizer: Any) -> None:
    model(torch.ones(WIDTH)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def timed(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def digest(model: Any) -> int:
    return zlib.crc32(b"".join(layer.bias.detach().numpy() for layer in model))


def run_job(out: str, steps: int, after_step: Callable[[Any, Any], None]) -> None:
    """Stops as if it had crashed, once it has taken so many steps in all."""
    from airflow_pipeplugin import Job, from_items

    job = Job("model", commit_every=10**6)

    @job.epoch.task(version="1")
    def task(ctx: Any) -> None:
        model, optimizer = build()
        ctx.resume(model=model, optimizer=optimizer)
        for step in ctx.feed(from_items(list(range(100))), workers=0):
            train(model, optimizer)
            after_step(ctx, model)
            if step + 1 == steps:
                raise StoppedError

    with suppress(StoppedError):
        job.run(workspace=out, run_id="one")


def ours_checkpoint(out: str, steps: int = STEPS) -> dict[str, float]:
    results = []
    run_job(out, steps, lambda ctx, model: results.append((timed(ctx.checkpoint), digest(model))))
    return {"seconds": mean(seconds for seconds, _ in results), "check": results[-1][1]}


def torch_checkpoint(out: str, steps: int = STEPS, tuned: bool = False) -> dict[str, float]:
    torch.serialization.set_crc32_options(not tuned)
    (model, optimizer), seconds = build(), []
    for _ in range(steps):
        train(model, optimizer)
        seconds.append(timed(lambda: save_durably(torch.save, [model.state_dict(), optimizer.state_dict()], out)))
    return {"seconds": mean(seconds), "check": digest(model)}


def earlier_attempt(checkpoint: Callable[[str, int], Any], out: str) -> None:
    """In another process, so that this one has none of its memory. An optimizer's first use imports much."""
    build(layers=1)
    process = get_context("fork").Process(target=checkpoint, args=(out, 3))
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError("the earlier attempt failed")


def ours_resume(out: str) -> dict[str, float]:
    earlier_attempt(ours_checkpoint, out)
    results, start = [], time.perf_counter()
    run_job(out, 4, lambda _, model: results.append((time.perf_counter() - start, digest(model))))
    ((seconds, check),) = results
    return {"seconds": seconds, "check": check}


def torch_resume(out: str, tuned: bool = False) -> dict[str, float]:
    earlier_attempt(torch_checkpoint, out)
    start = time.perf_counter()
    model, optimizer = build()
    for each, state in zip((model, optimizer), torch.load(f"{out}/state", mmap=tuned), strict=True):
        each.load_state_dict(state)
    train(model, optimizer)
    return {"seconds": time.perf_counter() - start, "check": digest(model)}
