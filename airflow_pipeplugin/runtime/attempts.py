"""What the notes of a task's attempts add up to: how each ended, what resuming saved, and the pace."""

import math
from dataclasses import dataclass, replace

from airflow_pipeplugin.runtime.workspace import Attempt, Unit

SILENT_SECONDS = 60  # a live attempt renews its note far more often


@dataclass(kw_only=True)
class Pace:
    records: int = 0
    rejected: int = 0
    fraction: float | None = None
    rate: float | None = None  # records a second
    seconds: float = 0.0
    seconds_left: float | None = None


@dataclass(kw_only=True)
class AttemptStatus(Pace):
    number: int
    phase: str
    shard: int | None
    outcome: str  # "running", "silent" (no sign of life), "killed", "failed" or "success"
    started: float
    resumed_at: int | None  # in records
    resumed_fraction: float
    saved_seconds: float
    started_over: str | None  # why; empty if the reader may not know
    error: str | None

    @property
    def eventful(self) -> bool:
        return self.number > 1 or self.resumed_at is not None or self.outcome not in ("running", "success")


def attempt_statuses(notes: list[Attempt], now: float, private: bool) -> list[AttemptStatus]:
    """For the notes of one task in one epoch, oldest first. An infinite `now` means that none is alive."""
    statuses = []
    following: dict[Unit, Attempt] = {}
    for note in reversed(notes):
        retry = following.get(note.unit)
        following[note.unit] = note
        statuses.append(_status(_caught_up(note, retry), math.inf, private) if retry else _status(note, now, private))
    return statuses[::-1]


def _caught_up(note: Attempt, retry: Attempt) -> Attempt:
    """A killed attempt may have committed more than its last note shows. Its retry knows."""
    if not retry.resumed or retry.resumed["records"] <= (note.progress or {}).get("records", 0):
        return note
    seconds = retry.resumed["seconds"] - (note.resumed or {}).get("seconds", 0)
    return replace(note, progress=retry.resumed, updated=max(note.updated, note.started + seconds))


def _status(note: Attempt, now: float, private: bool) -> AttemptStatus:
    outcome, seconds = note.outcome, note.updated - note.started
    if outcome == "running" and now - note.updated > SILENT_SECONDS:
        outcome = "killed" if now == math.inf else "silent"
    progress, start = note.progress or {}, note.resumed or {}
    records, fraction = progress.get("records", 0), progress.get("fraction")
    new_records, gained = records - start.get("records", 0), (fraction or 0) - (start.get("fraction") or 0)
    return AttemptStatus(
        number=note.attempt,
        phase=note.unit.phase,
        shard=note.unit.shard,
        outcome=outcome,
        started=note.started,
        seconds=seconds,
        records=records,
        rejected=progress.get("rejected", 0),
        fraction=1.0 if outcome == "success" else fraction,
        rate=new_records / seconds if new_records > 0 and seconds > 0 else None,
        seconds_left=(1 - (fraction or 0)) / gained * seconds if outcome == "running" and gained > 0 else None,
        resumed_at=start.get("records"),
        resumed_fraction=start.get("fraction") or 0.0,
        saved_seconds=start.get("seconds", 0.0),
        started_over=note.started_over if private else note.started_over and "",
        error=note.error if private else None,
    )


def pace_of(attempts: list[AttemptStatus], shards: int) -> Pace:
    """That of the latest attempt or, for a sharded task, of all the shards in its latest phase that has any."""
    if not attempts:
        return Pace()
    lead = next((attempt for attempt in reversed(attempts) if attempt.shard is not None), attempts[-1])
    current = {attempt.shard: attempt for attempt in attempts if attempt.phase == lead.phase}.values()
    fractions = [attempt.fraction for attempt in current if attempt.fraction is not None]
    left = [attempt.seconds_left for attempt in current if attempt.seconds_left is not None]
    return Pace(
        records=sum(attempt.records for attempt in current),
        rejected=sum(attempt.rejected for attempt in current),
        fraction=sum(fractions) / (1 if lead.shard is None else shards) if fractions else None,
        rate=_rate(list(current)),
        seconds=max(attempt.started + attempt.seconds for attempt in attempts) - attempts[0].started,
        seconds_left=max(left, default=None),
    )


def _rate(side_by_side: list[AttemptStatus]) -> float | None:
    records = sum(attempt.records - (attempt.resumed_at or 0) for attempt in side_by_side)
    end = max(attempt.started + attempt.seconds for attempt in side_by_side)
    seconds = end - min(attempt.started for attempt in side_by_side)
    return records / seconds if records > 0 and seconds > 0 else None
