"""Small jobs, and ways to make them fail, for the tests of the runtime."""

import os
import signal
import traceback
from contextlib import suppress
from contextvars import ContextVar

from airflow_pipeplugin import History, Job, from_items


class Boom(Exception):
    """A failure that a test has planted."""


class Fuse:
    """Code under test calls it with what it is working on.

    Its settings sit in a context variable, where no fingerprint sees them: arming it is no change of code.
    """

    def __init__(self):
        self._settings = ContextVar("fuse", default={})  # noqa: B039
        self.arm()

    def arm(self, *at, action=None):
        """Fail, or do `action`, the first time that each of these values comes by."""
        self._settings.get().update(at=list(at), seen=[], action=action)

    @property
    def seen(self):
        """The values that got through since it was armed."""
        return self._settings.get()["seen"]

    def __call__(self, value):
        settings = self._settings.get()
        if value in settings["at"]:
            settings["at"].remove(value)
            if settings["action"] is None:
                raise Boom
            settings["action"]()
        self.seen.append(value)


def kill_self(number=signal.SIGKILL):
    os.kill(os.getpid(), number)


def numbers(count):
    return from_items([{"n": n} for n in range(count)])


def reference_job(fuse=lambda _: None, **options):
    """Three records an epoch are added to 100, until the data runs out."""
    job = Job("reference", max_epochs=10, **{"commit_every": 0, **options})

    @job.init.task
    def total():
        return 100

    @job.epoch.task(outputs=["total", "done"])
    def add(ctx, total):
        state = ctx.resume(total=total)
        feed = ctx.feed(numbers(10), batches=3, workers=0)
        for record in feed:
            state.total += record["n"]
            fuse(record["n"])
        return state.total, feed.exhausted

    @job.stop_when
    def data_ran_out(done):
        return done

    @job.download.task
    def totals(total: History):
        return list(total)

    return job


def one_task(function, group="epoch", **options):
    """A job whose only task is this function, with the output "result". It commits at every boundary."""
    job = Job("single", **{"commit_every": 0, **options})
    getattr(job, group).task(function, name="result")
    return job


def run_until_done(job, workspace, **options):
    while True:
        with suppress(Boom):
            return job.run(workspace=workspace, run_id="run", **options)


def in_child(function):
    """Call it in a forked process. Returns the exit code, which is negative for a signal."""
    pid = os.fork()
    if pid == 0:
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
