"""Our own jobs with the default commits and with none. Each lasts long enough for several commits.

Two runs differ by more than commits cost, so each also reports the `share` of its time in which it was committing.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.contenders.prepare import WORKERS, clean, keep


def job_with(commits: bool) -> Any:
    from airflow_pipeplugin import Job

    return Job("safety") if commits else Job("safety", commit_every=10**6)


def run(job: Any, out: str) -> tuple[Any, float]:
    """Counts the time for which a commit holds the task, and the CPU time of the thread that writes it."""
    from airflow_pipeplugin.runtime.saver import Saver
    from airflow_pipeplugin.state.journal import Journal

    spent: list[float] = []

    def counted(function: Callable[..., None], clock: Callable[[], float]) -> Callable[..., None]:
        def call(*args: Any, **options: Any) -> None:
            start = clock()
            function(*args, **options)
            spent.append(clock() - start)

        return call

    Saver.commit = counted(Saver.commit, time.perf_counter)
    Journal._write_beside = counted(Journal._write_beside, time.thread_time)
    start = time.perf_counter()
    return job.run(workspace=out), sum(spent) / (time.perf_counter() - start)


def ours_prepare(source: str, out: str, commits: bool) -> dict[str, float]:
    from airflow_pipeplugin import read_jsonl

    job = job_with(commits)
    pipe = read_jsonl(source).filter(keep).map(clean).map(clean).map(clean).map(clean).dedup("text")
    job.download.add("corpus", pipe.write_parquet(), workers=WORKERS)
    done, share = run(job, out)
    return {"check": len(done["corpus"]), "share": share}


def ours_train(out: str, commits: bool) -> dict[str, float]:
    """Every step changes the whole of a 16 MB model, so no delta is small."""
    from airflow_pipeplugin import from_items

    job = job_with(commits)

    @job.download.task
    def total(ctx: Any) -> float:
        state = ctx.resume(weights=np.zeros(4 * 2**20, np.float32))
        for record in ctx.feed(from_items([{"step": step % 7} for step in range(75_000)]), workers=1):
            state.weights += record["step"]
        return float(state.weights[0])

    done, share = run(job, out)
    return {"check": done["total"], "share": share}
