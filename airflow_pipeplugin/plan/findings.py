"""What the analyzer reports, and where in the user's code."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Self

from airflow_pipeplugin.plan import plan_pb2 as pb

Report = Callable[[pb.Step, str, str], None]  # takes the step, the finding's code and its message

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
    return pb.Location(file=frame.f_code.co_filename, line=frame.f_lineno)
