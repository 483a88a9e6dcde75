"""A workspace that this release wrote and that every later one must open and resume.

`python -m tests.runtime.stored` adds one for the current format. Never write an existing one again.
"""

from pathlib import Path

import numpy as np

from airflow_pipeplugin import History, Job, from_items

HERE = Path(__file__).parent


def stored_job(on_record=lambda epoch, n: None):
    """Each task has a version, since the fingerprint of code differs between versions of Python."""
    job = Job("stored", max_epochs=2, seed=5, params={"scale": 1}, external=["offset"], commit_every=0)
    job.init.add("rows", from_items([{"n": n} for n in range(4)]).write_parquet(), workers=0, version="1")

    @job.init.task(version="1")
    def notes(ctx):
        folder = ctx.folder()
        (folder / "notes.txt").write_text("kept as files")
        return folder

    @job.epoch.task(version="1")
    def weights(ctx, rows, scale, offset, weights=None):
        state = ctx.resume(weights=np.full(2, offset) if weights is None else weights)
        kept = ctx.keep(steps=0)
        for record in ctx.feed(from_items(list(rows)), workers=0):
            on_record(ctx.epoch, record["n"])
            kept.steps += 1
            state.weights += [record["n"] * scale, kept.steps]
        return state.weights

    @job.download.task(version="1")
    def summary(notes, weights: History):
        return (notes / "notes.txt").read_text(), [each.tolist() for each in weights]

    return job
