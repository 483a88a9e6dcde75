"""Lands SIGKILLs at random moments on tasks and workers, and checks every run against an undisturbed one.

Each attempt is forked from this process, which has everything imported, so a kill costs milliseconds.
"""

import argparse
import json
import logging
import os
import random
import select
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from airflow_pipeplugin import Job, open_run, read_jsonl, read_parquet

RECORDS, EPOCHS = 1500, 2


def is_usable(record):
    return record["id"] % 7 != 0


def add_noise(record):
    return {**record, "noise": random.random()}


def soak_job(data, workers, commit_every):
    job = Job("soak", max_epochs=EPOCHS, seed=3, commit_every=commit_every)
    pipe = read_jsonl(data, chunk_bytes=1024).filter(is_usable).map(add_noise).dedup("text").write_parquet()
    job.init.add("corpus", pipe, workers=workers)

    @job.epoch.task(version="any number of workers")
    def seen(ctx, corpus):
        state, kept = ctx.resume(seen=[]), ctx.keep(steps=0)
        for batch in ctx.feed(read_parquet(corpus).shuffle().map(add_noise).batch(16), workers=workers):
            kept.steps += 1
            state.seen.append((batch["id"].tolist(), float(batch["noise"].sum()) + random.random(), kept.steps))
        return state.seen

    return job


def write_data(folder):
    """Returns the ids that a corpus must hold, worked out without the package."""
    records = [{"id": n, "text": f"text {n * n % 1009}" if n % 3 else f"only {n}"} for n in range(RECORDS)]
    folder.mkdir()
    for part in range(3):
        lines = [json.dumps(record) + "\n" for record in records[part * RECORDS // 3 : (part + 1) * RECORDS // 3]]
        (folder / f"{part}.jsonl").write_text("".join(lines))
    first = {}
    for record in filter(is_usable, records):
        first.setdefault(record["text"], record["id"])
    return list(first.values())


def results(workspace):
    run = open_run(workspace, "soak", "run")
    return list(run["corpus"]), list(run.history("seen"))


class Attempt:
    """One try at the whole job, in a process of its own."""

    def __init__(self, job, workspace):
        self._pipe, writing = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                job.run(workspace=workspace, run_id="run")
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(writing)

    def ends_within(self, seconds):
        return bool(select.select([self._pipe], [], [], seconds)[0])

    def workers(self):
        return psutil.Process(self.pid).children()

    def exit_code(self):
        os.close(self._pipe)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def disturb(attempt, rng, longest_wait, kills):
    """Kill up to two workers, since three deaths on one chunk fail a task, and then the task. True if it finished."""
    workers = []
    for target in ["worker"] * rng.choice([0, 0, 1, 2]) + ["task"]:
        if attempt.ends_within(rng.uniform(0, longest_wait)):
            break
        workers = list(filter(is_alive, attempt.workers()))
        if target == "task":
            os.kill(attempt.pid, signal.SIGKILL)
        elif workers:
            with suppress(psutil.NoSuchProcess):
                rng.choice(workers).kill()
                kills["worker"] += 1
    code = attempt.exit_code()
    assert code in (0, -signal.SIGKILL), f"an attempt failed with exit code {code}"
    kills["task"] += code != 0
    deadline = time.monotonic() + 10
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline, "workers outlived their task"
        time.sleep(0.002)
    return code == 0


def soak(folder, least_kills, seed, report=lambda line: None):
    """Returns how many kills landed on tasks and on workers, and how many runs were checked."""
    rng, counts = random.Random(seed), Counter()
    data, workspace = folder / "data", folder / "workspace"
    ids = write_data(data)
    started = time.monotonic()
    soak_job(data, 0, 3600).run(workspace=workspace, run_id="run")
    duration = time.monotonic() - started
    corpus, epochs = expected = results(workspace)
    assert [record["id"] for record in corpus] == ids
    assert [sorted(n for batch, _, _ in epoch for n in batch) for epoch in epochs] == [ids] * EPOCHS

    while counts["task"] + counts["worker"] < least_kills:
        shutil.rmtree(workspace)
        longest_wait = duration / 4
        while True:
            job = soak_job(data, workers=rng.randint(1, 3), commit_every=rng.choice([0, 0, 0.002]))
            if disturb(Attempt(job, workspace), rng, longest_wait, counts):
                break
            longest_wait *= 1.05  # so that a run ends even if the machine has become slow
        assert results(workspace) == expected, f"a run differs from the undisturbed one (seed {seed})"
        counts["run"] += 1
        counts["resume"] += sum(bool(note.resumed) for note in open_run(workspace, "soak", "run").folder.attempts())
        report(
            f"{counts['run']} runs equal the undisturbed one, after {counts['task']} kills of tasks, "
            f"{counts['worker']} of workers and {counts['resume']} resumes part-way through a task"
        )
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # every worker that dies is reported
    print(f"seed {args.seed}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), args.kills, args.seed, report=lambda line: print(line, flush=True))
