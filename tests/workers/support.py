import os
import time
from pathlib import Path

import psutil

from airflow_pipeplugin.workers.pool import Pool


def run(work, items, *, decide=None, describe=str, workers=2, seed=0, **options):
    with Pool(lambda: work, workers=workers, seed=seed, **options) as pool:
        return [value for _, value in pool.stream(items, decide=decide, describe=describe)]


def count_call(path):
    """Count a call across processes, and say which it was, from 1."""
    with open(path, "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def mapped_slots():
    return Path("/proc/self/maps").read_text().count("memfd:pipeplugin")


def descriptors():
    return len(os.listdir("/dev/fd"))
