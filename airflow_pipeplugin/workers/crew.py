"""Keeps a set of workers alive, and sorts what they send into tickets."""

import logging
import os
import select
from collections import Counter
from dataclasses import replace
from time import monotonic

from airflow_pipeplugin.workers import protocol
from airflow_pipeplugin.workers.errors import WorkerDiedError, WorkerTimeoutError, located, raised
from airflow_pipeplugin.workers.protocol import CONTROL, Message
from airflow_pipeplugin.workers.server import Role
from airflow_pipeplugin.workers.ticket import MOST_DEATHS, Pace, Ticket
from airflow_pipeplugin.workers.worker import Worker

log = logging.getLogger(__name__)

_CHECK_MILLISECONDS = 100
_SPAWN_SECONDS = 60  # a spawned worker first imports its libraries, which is no sign of hanging


class Crew:
    def __init__(self, role: Role, seed: int, timeout: float | None, start_method: str) -> None:
        self.workers: list[Worker] = []
        self.tickets: dict[int, Ticket] = {}
        self.pace = Pace()
        self.length: int | None = None
        self._role, self._seed, self._timeout, self._start_method = role, seed, timeout, start_method
        self._failed_starts: Counter[int] = Counter()
        self._poll = select.poll()
        self._owner = os.getpid()

    def start(self) -> None:
        for number in range(len(self.workers), self._role.workers):
            self.workers.append(self._hire(number))

    def start_epoch(self, seed: int) -> None:
        self.tickets.clear()
        while any(worker.client.open for worker in self.workers):
            self.wait()
        self._seed = seed
        for worker in self.workers:
            worker.request(protocol.Epoch(CONTROL, seed))

    def settle(self) -> None:
        """Wait until every worker has started, so that none fails to do so unnoticed."""
        while any(CONTROL in worker.client.open for worker in self.workers):
            self.wait()

    def wait(self) -> None:
        """Block until a worker has said something, or has been replaced."""
        began = monotonic()
        while not self._replace_stuck(began) and not self.collect(_CHECK_MILLISECONDS):
            if silent := [worker for worker in self.workers if not worker.is_alive()]:
                self._replace(silent[0])  # its socket is still open in a process that it started
                return

    def collect(self, milliseconds: int = 0) -> bool:
        """Take in whatever has come, and say whether that was anything but log lines."""
        ready = dict(self._poll.poll(milliseconds))
        news = False
        for worker in self.workers if ready else ():
            if worker.fileno() in ready:
                news |= self._listen(worker)
        return news

    def close(self) -> None:
        if os.getpid() != self._owner:  # a forked child is collecting its copy
            return
        workers, self.workers = self.workers, []
        self.tickets.clear()
        self._poll = select.poll()
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.end(_log)

    def _hire(self, number: int) -> Worker:
        worker = Worker(replace(self._role, id=number), self._start_method)
        self._poll.register(worker, select.POLLIN)
        worker.request(protocol.Epoch(CONTROL, self._seed))
        return worker

    def _listen(self, worker: Worker) -> bool:
        news = False
        for _ in range(64):  # a worker that only logs must not keep us from the others
            try:
                message = worker.receive()
            except EOFError:
                self._replace(worker)
                return True
            if message is None:
                break
            if not _log(message):
                self._sort(worker, message)
                news = True
        return news

    def _sort(self, worker: Worker, message: Message) -> None:
        worker.hear(message)
        ticket = self.tickets.get(message.conversation)
        match message:
            case protocol.Values():
                self.pace.observe(len(message.values), message.nbytes, message.seconds)
                # Values that nobody wants any more are unpacked too: that is what frees their slots.
                (ticket or Ticket(message.conversation, None, worker)).add(message)
            case protocol.Error() if message.conversation == CONTROL:
                raise located(raised(message.failure, f"worker {worker.id}"), "as a worker started")
            case protocol.Done() if message.conversation == CONTROL:
                self._failed_starts[worker.id] = 0
            case protocol.Size():
                self.length = message.length
            case protocol.Error() if ticket:
                ticket.fail(raised(message.failure, f"worker {worker.id}"))
            case protocol.Question() if ticket:
                ticket.question = message
            case protocol.Stop() if ticket:
                ticket.ended = True
            case protocol.InvalidState():
                raise protocol.ProtocolError(f"Worker {worker.id} was asked for more of a stream that is not open")

    def _replace_stuck(self, began: float) -> bool:
        """Only time that we spent waiting counts: before that, a worker may have been waiting for us."""
        if not self._timeout:
            return False
        for worker in self.workers:
            spawning = self._start_method != "fork" and CONTROL in worker.client.open
            allowed = max(self._timeout, _SPAWN_SECONDS * spawning)
            if worker.client.open and monotonic() - max(began, worker.heard) > allowed:
                self._replace(worker, hung=True)
                return True
        return False

    def _replace(self, worker: Worker, hung: bool = False) -> None:
        self._poll.unregister(worker)
        fate, kind = worker.end(_log), WorkerTimeoutError if hung else WorkerDiedError
        if hung:
            fate = f"timed out after {self._timeout:g} s and {fate}"
        culprit = worker.culprit()
        if culprit == CONTROL:
            self._failed_starts[worker.id] += 1
            if self._failed_starts[worker.id] >= MOST_DEATHS:
                raise kind(f"{MOST_DEATHS} workers ended as they started. The last {fate}.")
        elif culprit in self.tickets and self.tickets[culprit].blame() >= MOST_DEATHS:
            self.tickets[culprit].fail(kind(f"The last {fate}."))
        log.warning("Worker %d %s. Another takes over its work.", worker.id, fate)
        self.workers[worker.id] = successor = self._hire(worker.id)
        for ticket in self.tickets.values():
            if ticket.worker is worker and not ticket.ended:
                ticket.move_to(successor)


def _log(message: Message) -> bool:
    """Hand a worker's log record to this process's handlers."""
    if isinstance(message, protocol.Log):
        logging.getLogger(message.record["name"]).handle(logging.makeLogRecord(message.record))
    return isinstance(message, protocol.Log)
