"""Our own jobs with the default commits and with none. Each lasts long enough for several commits."""

from typing import Any

import numpy as np

from benchmarks.contenders.prepare import WORKERS, clean, keep


def job_with(commits: bool) -> Any:
    from airflow_pipeplugin import Job

    return Job("safety") if commits else Job("safety", commit_every=10**6)


def ours_prepare(source: str, out: str, commits: bool) -> None:
    from airflow_pipeplugin import read_jsonl

    job = job_with(commits)
    pipe = read_jsonl(source).filter(keep).map(clean).map(clean).map(clean).map(clean).dedup("text")
    job.download.add("corpus", pipe.write_parquet(), workers=WORKERS)
    job.run(workspace=out)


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

    return {"check": job.run(workspace=out)["total"]}
