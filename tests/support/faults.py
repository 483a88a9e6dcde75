"""Crashing or interleaving at every storage operation."""

import itertools
import random
import threading
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import NamedTuple
from unittest import mock

from airflow_pipeplugin.state.local import LocalStorage
from airflow_pipeplugin.state.remote import RemoteStorage
from airflow_pipeplugin.state.storage import join

WRITES = ("create", "write", "copy_to", "delete", "delete_tree")
READS = ("read", "view", "open", "exists", "stat", "list", "walk")


class Crash(BaseException):
    """Stands in for SIGKILL: no `except Exception` sees it."""


class Operation(NamedTuple):
    kind: str  # the method of Storage
    url: str


@contextmanager
def before_each_operation(hook, kinds=WRITES + READS):
    """Call `hook(operation)` before each storage operation, in any thread, and in workers that are forked meanwhile.

    The hook may raise or block. Deleting several files is one operation for each. What an operation or the hook
    itself does with storage is not seen.
    """
    inside = threading.local()

    def watch(kind, method):
        @wraps(method)
        def watched(storage, *args, **options):
            if getattr(inside, "busy", False):
                return method(storage, *args, **options)
            if kind == "delete" and len(args) != 1:
                for name in args:
                    watched(storage, name)
                return None
            inside.busy = True
            try:
                hook(Operation(kind, join(storage.url, args[0] if args else "")))
                return method(storage, *args, **options)
            finally:
                inside.busy = False

        return watched

    with ExitStack() as patches:
        for cls, kind in itertools.product((LocalStorage, RemoteStorage), kinds):
            patches.enter_context(mock.patch.object(cls, kind, watch(kind, getattr(cls, kind))))
        yield


@contextmanager
def recorded_operations(kinds=WRITES + READS):
    """Gives the list of the operations of this process, which grows as they happen."""
    operations = []
    with before_each_operation(operations.append, kinds):
        yield operations


@contextmanager
def crash_at(number, kinds=WRITES + READS):
    """Let `number` operations pass, and raise `Crash` at all later ones: a killed process tidies nothing up.

    The crash ends the block. It gives the list of refused operations, which stays empty if the block got through.
    """
    passed, refused = [], []

    def hook(operation):
        if len(passed) == number:
            refused.append(operation)
            raise Crash(operation)
        passed.append(operation)

    try:
        with before_each_operation(hook, kinds):
            yield refused
    except Crash:
        pass


def interleave(actors, seed):
    """Run functions as threads, one at a time, switching at storage operations in an order that the seed decides.

    An actor may raise `Crash`. Any other exception is raised here once all have ended.
    """
    rng = random.Random(seed)
    stickiness = rng.choice([0.0, 0.5, 0.8, 0.95])  # long turns let one actor sleep through much of another's life
    turns = [threading.Semaphore(0) for _ in actors]
    alive, errors, current = list(range(len(actors))), [], threading.local()

    def switch(_operation):
        me = getattr(current, "index", None)
        if me is not None and rng.random() >= stickiness:
            turns[rng.choice(alive)].release()
            turns[me].acquire()

    def run(index):
        current.index = index
        turns[index].acquire()
        try:
            actors[index]()
        except Crash:
            pass
        except BaseException as error:
            errors.append(error)
        alive.remove(index)
        if alive:
            turns[rng.choice(alive)].release()

    threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in alive]
    with before_each_operation(switch):
        for thread in threads:
            thread.start()
        turns[0].release()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
