"""The life of a worker process."""

import gc
import os
import socket
import threading
import time
from heapq import heappop, heappush

from airflow_pipeplugin.workers import protocol, setup, sharing
from airflow_pipeplugin.workers.channel import Channel
from airflow_pipeplugin.workers.errors import Failure
from airflow_pipeplugin.workers.outbox import Outbox
from airflow_pipeplugin.workers.server import Role, Server
from airflow_pipeplugin.workers.spawning import Shipped, pickler_for

_LONGEST_HOLD = 0.02


def main(connection: socket.socket, role: Role | Shipped, parent: int, threads: int, levels: dict[str, int]) -> None:
    setup.die_with(parent)
    gc.freeze()  # inherited garbage is the parent's to finalize, and scanning it would copy its pages
    setup.leave_signals_to_parent()
    setup.keep_freed_memory()
    channel = Channel(connection, pickler_for(spawned=isinstance(role, Shipped)))
    sharing.lend = channel.lend
    setup.forward_logs(channel, levels)
    setup.limit_threads(threads)
    outbox = Outbox(channel.send, channel.pack)
    threading.Thread(target=_keep_watch, args=(outbox, parent), name="pipeplugin-watch", daemon=True).start()
    try:
        role = role.open() if isinstance(role, Shipped) else role
    except Exception as error:
        channel.send(protocol.Error(protocol.CONTROL, Failure.of(error)))
        return
    serve(channel, Server(role, outbox))


def serve(channel: Channel, server: Server) -> None:
    """Answer requests, those of the oldest conversation first, until told to stop."""
    waiting: list[tuple[int, int, protocol.Message]] = []
    arrivals = 0
    while True:
        try:
            while request := channel.receive(0 if waiting else None):
                heappush(waiting, (request.conversation, arrivals := arrivals + 1, request))
        except EOFError:
            return
        request = heappop(waiting)[2]
        server.answer(request)
        if isinstance(request, protocol.Terminate):
            return


def _keep_watch(outbox: Outbox, parent: int) -> None:
    """Send values that wait behind slow work, and end with the parent where the kernel does not see to that."""
    while os.getppid() == parent:
        time.sleep(_LONGEST_HOLD)
        if outbox.late():
            outbox.flush()
    os._exit(1)
