"""What the analyzer reports, and where in the user's code."""

import sys
from bisect import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Literal, Self

from airflow_pipeplugin.plan import plan_pb2 as pb

Report = Callable[[pb.Step, str, str], None]  # takes the step, the finding's code and its message

_Span = tuple[int, int, int | None]  # of bytecode: its start, its end and its line

_WARNINGS = {"unused-blob"}


@dataclass(frozen=True)
class Finding:
    """One mistake. `task` is the id of the task that has it, if any does."""

    code: str
    severity: Literal["error", "warning"]
    message: str
    file: str
    line: int
    task: str = ""

    @classmethod
    def at(cls, location: pb.Location, code: str, message: str, task: str = "") -> Self:
        return cls(code, "warning" if code in _WARNINGS else "error", message, location.file, location.line, task)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message} [{self.code}]"


class InvalidJobError(ValueError):
    """The analyzer found errors, so the job is neither scheduled nor run."""

    def __init__(self, job_name: str, findings: Iterable[Finding]) -> None:
        self.job_name = job_name
        self.findings = list(findings)
        super().__init__(job_name, self.findings)

    def __str__(self) -> str:
        return "\n".join([f"job {self.job_name!r} has errors:", *map(str, self.findings)])


def here() -> pb.Location:
    """The line of the user's code that is calling into this package, maybe through an operator."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("airflow_pipeplugin.", "airflow.")):
        frame = frame.f_back
    spans = _spans(frame.f_code.co_lines)
    _, _, line = spans[bisect(spans, frame.f_lasti, key=itemgetter(0)) - 1]
    return pb.Location(file=frame.f_code.co_filename, line=line)


@lru_cache(maxsize=64)
def _spans(co_lines: Callable[[], Iterable[_Span]]) -> list[_Span]:
    """Both `f_lineno` and a code object's hash would pass over all of a long file for each task in it."""
    return list(co_lines())
