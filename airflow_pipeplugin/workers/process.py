"""The parent's handle on a worker process."""

import multiprocessing
import multiprocessing.popen_fork  # else the first fork imports it, and `prepare_fork` searches again for the second
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing import util
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from time import monotonic
from typing import Any

from airflow_pipeplugin.workers import child, protocol, setup
from airflow_pipeplugin.workers.channel import Channel
from airflow_pipeplugin.workers.parenthood import children_allowed
from airflow_pipeplugin.workers.protocol import Message
from airflow_pipeplugin.workers.server import Role
from airflow_pipeplugin.workers.spawning import Shipped, main_hidden, pickler_for
from airflow_pipeplugin.workers.worker import Worker

_GRACE_SECONDS = 1.0

# One at a time, so that no worker inherits the child's end of another's socket.
_starting = threading.Lock()


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class ProcessWorker(Worker):
    def __init__(self, role: Role, start_method: str) -> None:
        super().__init__(role)
        self._spawned = start_method != "fork"
        self._start(role)

    def request(self, request: Message) -> None:
        super().request(request)
        try:
            self._channel.send(request)
        except Exception:
            del self.client.open[request.conversation]
            raise

    def fileno(self) -> int:
        return self._channel.fileno()

    def receive(self) -> Message | None:
        return self._channel.receive(0)

    def unpack(self, value: Any) -> Any:
        return self._channel.unpack(value)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def dismiss(self) -> None:
        """Let an idle worker leave in good order. Nobody wants what a busy one is making."""
        if not self._finalize.still_active():
            return
        if set(self.client.open) <= {protocol.CONTROL}:
            self._channel.send(protocol.Terminate(protocol.CONTROL))
            self._deadline = monotonic() + _GRACE_SECONDS
        else:
            self._process.kill()

    def end(self, last_words: Callable[[Message], object]) -> str:
        """Wait for a dismissed worker, or kill it. Says how it ended."""
        if not self._finalize.still_active():
            return "has ended"
        try:
            while message := self._channel.receive(max(0, self._deadline - monotonic())):
                last_words(message)
        except EOFError:
            self._process.join(_GRACE_SECONDS)  # it is exiting, and a kill might hide why
        finally:
            code = self._finalize()
        return f"was killed by {_signal_name(-code)}" if code and code < 0 else f"exited with code {code}"

    def _start(self, role: Role) -> None:
        threads = setup.share_of_cores(role.workers)
        context: Any = multiprocessing.get_context("spawn" if self._spawned else "fork")
        with _starting, children_allowed():
            ours, theirs = socket.socketpair()
            self._channel = Channel(ours, pickler_for(spawned=self._spawned))
            args = (
                (theirs, Shipped(role), os.getpid(), threads, setup.log_levels())
                if self._spawned
                else (theirs, role, os.getpid(), setup.prepare_fork(threads), {})
            )
            self._process: BaseProcess = context.Process(target=child.main, args=args, name=f"worker-{role.id}")
            self._deadline = 0.0
            # Also runs when this object is collected, and at exit before multiprocessing waits for its children.
            self._finalize: Any = util.Finalize(self, _reap, (self._process, self._channel), exitpriority=0)
            with theirs, main_hidden() if self._spawned else nullcontext():
                _start_from_lasting_thread(self._process)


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


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
