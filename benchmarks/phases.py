"""Runs a pipe one phase or shard at a time. As under Airflow, each knows only what it finds in the workspace."""

import logging
from typing import Any

from airflow_pipeplugin import Job
from airflow_pipeplugin.data.pipe import Pipe
from airflow_pipeplugin.runtime.task import run_task, start_run
from airflow_pipeplugin.runtime.workspace import RunFolder

TASK = "init.output"


class BareHost:
    """A host with no templates, retries or memory of its own."""

    attempt, round, log = 1, "", logging.getLogger(__name__)

    def render(self, template: str) -> str:
        return template

    def _nothing(self, *_: Any) -> None:
        pass

    before_claim = remember = known = report = _nothing


class PhasedRun:
    def __init__(self, pipe: Pipe, workspace: str, *, shards: int, workers: int = 1, **job_options: Any) -> None:
        job = Job("benchmark", **job_options)
        job.init.add("output", pipe, shards=shards, workers=workers)
        self._compiled, self._shards = job.check(), shards
        self._folder = RunFolder(workspace, job.name, "", "run")
        self.phases = dict(self._compiled.phases(self._compiled.tasks[TASK]))  # whether each is mapped
        self.records: int | None = None  # of the dataset, once it is published
        start_run(self._compiled, self._folder)

    def step(self, phase: str | None, shard: int | None = None) -> None:
        summary = run_task(self._compiled, self._folder, TASK, BareHost(), phase=phase, shard=shard)
        self.records = summary.get("records")

    def phase(self, phase: str | None) -> None:
        for shard in range(self._shards) if self.phases[phase] else [None]:
            self.step(phase, shard)
