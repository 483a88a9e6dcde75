"""Starts a worker's process, and sees that it does not outlive its handle."""

import multiprocessing
import multiprocessing.popen_fork  # else the first fork imports it, and `prepare_fork` searches again for the second
import os
import signal
import socket
import threading
from contextlib import nullcontext, suppress
from multiprocessing import util
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

from airflow_pipeplugin.workers import child, setup
from airflow_pipeplugin.workers.channel import Channel
from airflow_pipeplugin.workers.parenthood import children_allowed
from airflow_pipeplugin.workers.server import Role
from airflow_pipeplugin.workers.spawning import Shipped, main_hidden, pickler_for

# One at a time, so that no worker inherits the child's end of another's socket.
_starting = threading.Lock()


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def launch(role: Role, start_method: str, handle: object) -> tuple[BaseProcess, Channel, util.Finalize]:
    """The last kills the process and gives its exit code. It also runs when `handle` is collected, and at exit."""
    spawned, threads = start_method != "fork", setup.share_of_cores(role.workers)
    context: Any = multiprocessing.get_context("spawn" if spawned else "fork")
    with _starting, children_allowed():
        ours, theirs = socket.socketpair()
        channel = Channel(ours, pickler_for(spawned=spawned))
        args = (
            (theirs, Shipped(role), os.getpid(), threads, setup.log_levels())
            if spawned
            else (theirs, role, os.getpid(), setup.prepare_fork(threads), {})
        )
        process = context.Process(target=child.main, args=args, name=f"worker-{role.id}")
        # With a priority, it comes before multiprocessing waits for its children.
        reap = util.Finalize(handle, _reap, (process, channel), exitpriority=0)
        with theirs, main_hidden() if spawned else nullcontext():
            _start_from_lasting_thread(process)
    return process, channel, reap


def _start_from_lasting_thread(process: BaseProcess) -> None:
    """The kernel kills a worker when the thread that started it ends, so that thread must outlive it."""
    if threading.current_thread() is threading.main_thread():
        _start_shielded(process)
        return
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def start_and_stay() -> None:
        try:
            _start_shielded(process)
        except Exception as error:
            outcome.put(error)
            return
        pid = process.pid or 0
        outcome.put(None)
        if hasattr(os, "waitid"):
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    threading.Thread(target=start_and_stay, name=f"pipeplugin-{process.name}", daemon=True).start()
    if error := outcome.get():
        raise error


def _start_shielded(process: BaseProcess) -> None:
    """Hold signals back until the child has dropped the handlers that it inherits."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, setup.PARENTS_SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _reap(process: BaseProcess, channel: Channel) -> int | None:
    channel.close()
    if process.pid is None:
        return None
    process.kill()
    process.join()
    code = process.exitcode
    if code is not None:
        process.close()
    return code
