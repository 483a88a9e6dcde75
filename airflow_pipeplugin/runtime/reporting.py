"""Tells people how an attempt is going: in its note, in the log and through the host."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.stream import Progress
from airflow_pipeplugin.runtime.host import Host
from airflow_pipeplugin.runtime.workspace import Attempt, RunFolder, Unit

if TYPE_CHECKING:
    from airflow_pipeplugin.data.block import Rejected

log = logging.getLogger(__name__)

NOTE_SECONDS = 3.0
LINE_SECONDS = 30.0
REJECTED_NOTED, LONGEST_TEXT = 20, 500  # a note is rewritten often, so it stays small


class Reporter:
    def __init__(self, folder: RunFolder, host: Host, unit: Unit, generation: int) -> None:
        self.folder, self.host = folder, host
        now = time.time()
        attempt = host.attempt or (1 if generation == 1 else len(folder.attempts(unit)) + 1)
        self.note = Attempt(unit=unit, generation=generation, attempt=attempt, started=now, updated=now)
        self._logged = now
        self._ended, self._writing = threading.Event(), threading.Lock()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def work_done(self) -> dict[str, Any]:
        """What a later attempt is spared if it resumes from here."""
        earlier = self.note.resumed["seconds"] if self.note.resumed else 0.0
        return {**(self.note.progress or asdict(Progress())), "seconds": earlier + time.time() - self.note.started}

    def resumed(self, work_done: dict[str, Any]) -> None:
        self.note.resumed = work_done
        self.note.progress = {key: value for key, value in work_done.items() if key != "seconds"}
        position = _describe(self.note.progress)
        log.info(
            "%s: resuming from the last commit, %s, which saves %.1f s", self.note.unit, position, work_done["seconds"]
        )

    def started_over(self, reason: str) -> None:
        self.note.started_over, self.note.resumed, self.note.progress = self.host.redact(reason), None, None
        self.note.rejected = []
        log.warning("%s: starting over, because %s", self.note.unit, reason)

    def publish(self) -> None:
        self._write()
        self.host.report(self.note)

    def advance(self, progress: Progress) -> None:
        now = time.time()
        self.note.progress = dict(vars(progress))
        if now - self._logged >= LINE_SECONDS:
            self._logged = now
            log.info("%s: %s%s", self.note.unit, _describe(self.note.progress), self._pace(progress, now))
        self.host.report(self.note)

    def rejected(self, records: Sequence[Rejected]) -> None:
        def shown(text: str) -> str:
            return self.host.redact(text)[:LONGEST_TEXT].encode(errors="backslashreplace").decode()

        self.note.rejected = self.note.rejected + [
            {"file": shown(each.file), "line": each.line, "cause": shown(each.cause), "record": shown(each.record)}
            for each in records[: REJECTED_NOTED - len(self.note.rejected)]
        ]

    def committed(self) -> None:
        self.host.report(self.note)

    def end(self, error: BaseException | None = None) -> None:
        self._ended.set()
        if error is None:
            log.info("%s: finished in %.1f s", self.note.unit, time.time() - self.note.started)
        self.note.outcome = "success" if error is None else "failed"
        if error is not None:
            self.note.error = self.host.redact(f"{type(error).__name__}: {error}".removesuffix(": "))[:2000]
        try:
            self.publish()
        except OSError as failure:  # must neither hide the task's own error nor undo its success
            log.warning("%s: could not record how the attempt ended: %s", self.note.unit, failure)

    def _pace(self, progress: Progress, now: float) -> str:
        start, seconds = self.note.resumed or {}, now - self.note.started
        pace = f", {max(0, progress.records - start.get('records', 0)) / seconds:,.0f} a second"
        if progress.fraction and (gained := progress.fraction - (start.get("fraction") or 0)) > 0:
            pace += f", about {(1 - progress.fraction) / gained * seconds:,.0f} s left"
        return pace

    def _write(self) -> None:
        with self._writing:
            self.note.updated = time.time()
            self.folder.write_attempt(self.note)

    def _beat(self) -> None:
        """A fresh note tells a live attempt from a killed one, however long the user's code blocks."""
        while not self._ended.wait(NOTE_SECONDS):
            with suppress(OSError):
                self._write()


def _describe(progress: dict[str, Any]) -> str:
    share = "" if progress["fraction"] is None else f" ({progress['fraction']:.0%})"
    rejected = f", {progress['rejected']:,} rejected" if progress["rejected"] else ""
    return f"at {progress['records']:,} records{share}{rejected}"
