"""What a new process must change in order to be a good worker."""

import ctypes
import logging
import os
import signal
import sys
from functools import lru_cache
from typing import Any

import threadpoolctl

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.channel import Channel
from airflow_pipeplugin.workers.imports import after_import

PARENTS_SIGNALS = {signal.SIGINT, signal.SIGTERM}

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OMP_PAUSE_SOFT = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


def die_with(parent: int) -> None:
    """Have the kernel kill this process with its parent, which works even inside a C call that holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def leave_signals_to_parent() -> None:
    """Drop the parent's handlers. Ctrl-C and SIGTERM go to the whole group, and the parent decides what they mean."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if number in PARENTS_SIGNALS:
            signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to programs that user code runs
        elif callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PARENTS_SIGNALS)


def keep_freed_memory() -> None:
    """Have glibc reuse what one chunk has freed for the next, instead of mapping fresh pages for each."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # its maximum
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def share_of_cores(workers: int) -> int:
    return max(1, (os.process_cpu_count() or 1) // workers)


def prepare_fork(threads: int) -> int:
    """A child would wait for ever for the OpenMP threads of its parent: end them, or else allow it only one."""
    for library in _native_pools(len(sys.modules)):
        if threads > 1 and library.user_api == "openmp":
            pause = getattr(library.dynlib, "omp_pause_resource_all", None)
            if pause is None or pause(_OMP_PAUSE_SOFT):
                return 1
    return threads


def limit_threads(threads: int) -> None:
    """Limit the native thread pools that are loaded, and those that will be. A lower limit of the user's stands."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(threads, int(wanted) or threads) if wanted.isdecimal() else threads
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    too_wide = [library for library in _native_pools(len(sys.modules)) if library.num_threads > threads]
    for library in too_wide:
        library.set_num_threads(threads)
    if any(library.internal_api == "openblas" for library in too_wide):
        _stop_blas_threads()
    after_import("torch", "threads", lambda torch: torch.set_num_threads(threads))
    after_import("pyarrow", "threads", lambda pyarrow: pyarrow.set_cpu_count(threads))


def _stop_blas_threads() -> None:
    """Given a limit, OpenBLAS starts a thread for each core, and they spin for 0.1 s. Only a fork makes it end them."""
    libc = ctypes.PyDLL(None)  # os.fork would run the user's hooks
    if (pid := libc.fork()) == 0:
        os._exit(0)
    libc.waitpid(pid, None, 0)


@lru_cache(maxsize=1)
def _native_pools(modules_loaded: int) -> list[Any]:
    """Finding them takes milliseconds, so forked workers inherit the list."""
    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def log_levels() -> dict[str, int]:
    return {"": logging.root.level} | {logger.name: logger.level for logger in _loggers() if logger.level}


def forward_logs(channel: Channel, levels: dict[str, int]) -> None:
    """Send each log record to the parent, once, where the parent's handlers deal with it."""
    for logger in _loggers():
        logger.handlers, logger.propagate = [], True
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    logging.root.handlers = [_Forwarder(channel)]


def _loggers() -> list[logging.Logger]:
    return [logger for logger in list(logging.root.manager.loggerDict.values()) if isinstance(logger, logging.Logger)]


class _Forwarder(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel, self._pid = channel, os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)  # with any traceback
            if os.getpid() != self._pid:  # a process that user code forked may not use the channel
                print(text, file=sys.stderr)
                return
            plain = {key: value for key, value in vars(record).items() if isinstance(value, (str, int, float))}
            self._channel.send(protocol.Log(protocol.CONTROL, {**plain, "msg": text, "exc_text": None}))
        except Exception:
            self.handleError(record)
