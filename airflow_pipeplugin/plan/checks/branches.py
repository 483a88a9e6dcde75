"""What a run of steps reads and writes, and what goes wrong when several run at once."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.checks.queues import QueueEnds
from airflow_pipeplugin.plan.findings import Report


@dataclass(slots=True)
class OuterRead:
    """A read that the task's own steps do not surely satisfy."""

    step: pb.Step
    name: str
    optional: bool
    history: bool
    doubt: pb.Step | None  # what may keep an earlier step from writing it


@dataclass(slots=True)
class Branch:
    """A run of steps as its concurrent siblings see it. `reads` and `writes` hold the first step for each blob."""

    reads: dict[str, pb.Step] = field(default_factory=dict)
    writes: dict[str, pb.Step] = field(default_factory=dict)
    watched: list[OuterRead] = field(default_factory=list)  # reporters' reads that no sibling has met yet
    queues: QueueEnds = field(default_factory=QueueEnds)

    def then(self, later: Branch, report: Report) -> None:
        """Take in steps that start once these have ended."""
        self.queues.check_order(later.queues, report)
        self.include(later, report)

    def include(self, other: Branch, report: Report) -> None:
        for name, step in other.reads.items():
            self.reads.setdefault(name, step)
        for name, step in other.writes.items():
            self.writes.setdefault(name, step)
        self.watched += other.watched
        self.queues.include(other.queues, report)


def join(branches: Sequence[Branch], existing: Container[str], report: Report) -> Branch:
    """Concurrent branches as one. `existing` holds the blobs that may have a value before they start."""
    joined = Branch()
    for branch in branches:
        for name in branch.writes.keys() & joined.writes.keys():
            other = joined.writes[name].location.line
            problem = f"a concurrent branch also writes {name!r}, at line {other}; give each its own blob"
            report(branch.writes[name], "write-conflict", problem)
        joined.include(branch, report)

    for branch in branches:
        for name, reader in branch.reads.items():
            is_written_beside = name in joined.writes and name not in branch.writes
            if is_written_beside and (name in existing or _has_default(reader, name)):  # or else it is undefined
                other = joined.writes[name].location.line
                problem = f"a concurrent branch writes {name!r}, at line {other}; pass it through a queue"
                report(reader, "read-write-race", problem)
        for read in branch.watched:
            read.optional |= read.name in joined.writes and read.name not in branch.writes
    joined.watched = [read for read in joined.watched if not read.optional]
    return joined


def _has_default(step: pb.Step, name: str) -> bool:
    return any(read.optional for read in step.reads if read.name == name)
