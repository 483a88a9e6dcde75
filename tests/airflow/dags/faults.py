"""Workers that go wrong inside a real task."""

import logging
import os
import signal
import threading
import time

from airflow_pipeplugin import Job, Loader, from_items
from tests.airflow.control import Control

log = logging.getLogger("faults")


class StubbornError(Exception):
    """Neither its arguments nor its state survive pickling."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.lock = threading.Lock()


def first_time(control, name):
    control.note(name, os.getpid())
    return len(control.notes(name)) == 1


def misbehave(record):
    control = Control.of_this_run()
    match control.notes("fault")[0] if record["n"] == 7 else None:
        case "raises":
            raise ZeroDivisionError("no such thing")
        case "raises_what_cannot_be_pickled":
            raise StubbornError("this", "that")
        case "raises_stop_iteration":
            raise StopIteration
        case "returns_what_cannot_be_sent":
            return {"n": threading.Lock()}
        case "dies_once" if first_time(control, "deaths"):
            os.kill(os.getpid(), signal.SIGKILL)
        case "always_dies":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hangs":
            control.note("hung", os.getpid())
            time.sleep(600)
        case "asks_airflow":
            from airflow.sdk import Variable

            Variable.get("anything")
        case "logs":
            log.debug("a worker's detail")
            log.info("a worker's news")
            log.warning("a worker's warning")
            log.error("a worker's error")
    return record


NUMBERS = [{"n": n} for n in range(20)]

fed = Job("fed")


@fed.init.task(retries=0)
def numbers(ctx):
    return [record["n"] for record in ctx.feed(from_items(NUMBERS).map(misbehave), workers=2)]


fed.to_dag()


class Numbers:
    def __len__(self):
        return len(NUMBERS)

    def __getitem__(self, index):
        return misbehave(NUMBERS[index])


loaded = Job("loaded", params={"start_method": "fork", "timeout": 0})


@loaded.init.task(name="numbers", outputs=["numbers"], retries=0)
def load(ctx, start_method, timeout):
    loader = Loader(Numbers(), batch_size=2, num_workers=2, timeout=timeout, multiprocessing_context=start_method)
    return [int(n) for batch in ctx.feed(loader) for n in batch["n"]]


loaded.to_dag()
