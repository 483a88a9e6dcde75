"""Runs an example twice on a real Airflow, kills two tasks of one run, and compares the results."""

import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from airflow_pipeplugin import open_run
from airflow_pipeplugin.runtime.workspace import Attempt, RunFolder, Unit
from airflow_pipeplugin.state.journal import Journal
from demo.services import Airflow, DagRun

JOB = "stdlib_model"
EXAMPLE = Path(__file__).parents[1] / "dags" / f"{JOB}.py"
VICTIMS = (Unit("init.corpus"), Unit("epoch.train", epoch=2))
KILL_AFTER = 0.3  # the share of its work that a task has committed

console = Console(highlight=False, soft_wrap=True)
began = time.monotonic()


class DemoError(Exception):
    pass


class TooLateError(DemoError):
    """The task was done before the kill, as can happen where commits are slow."""


def say(text: str) -> None:
    console.print(f"[dim]{time.monotonic() - began:4.0f} s[/]  {text}")


def kill_and_watch(run: DagRun, unit: Unit) -> None:
    """Send SIGKILL to a task part-way through, and tell where its retry begins."""
    airflow = run.airflow
    folder = RunFolder(airflow.workspace, JOB, "", run.run_id)

    def process_id() -> int | None:
        if run.state() in ("success", "failed"):
            raise DemoError(f"The run ended before {unit} began.")
        return (run.task(unit.task, unit.epoch or None) or {}).get("pid")

    def part_way() -> bool:
        if ended := [note for note in folder.attempts(unit) if note.outcome != "running"]:
            error = ended[0].error
            raise DemoError(f"{unit} failed: {error}") if error else TooLateError(f"{unit} ended before the kill.")
        committed = (Journal.read(folder.unit(unit)) or {}).get("done")
        return bool(committed) and (committed["fraction"] or 0) >= KILL_AFTER

    def retry() -> Attempt | None:
        later = [note for note in folder.attempts(unit) if note.attempt > 1]
        return next((note for note in later if note.resumed or note.outcome != "running"), None)

    pid = airflow.wait_for(process_id, f"the start of {unit}", every=0.1)
    airflow.wait_for(part_way, f"progress of {unit}", every=0.03)
    os.kill(pid, signal.SIGKILL)
    say(f"[red]SIGKILL[/]  {unit}")

    note = airflow.wait_for(retry, f"the retry of {unit}")
    if not note.resumed:
        raise DemoError(f"The retry of {unit} did not resume: {note.error or note.started_over}")
    say(f"[green]resumed[/]  {unit} at {note.resumed['fraction']:.0%}, in attempt {note.attempt}")


def run_with_kills(airflow: Airflow, tries: int = 3) -> DagRun:
    run = airflow.trigger(JOB)
    try:
        for unit in VICTIMS:
            kill_and_watch(run, unit)
    except TooLateError as error:
        if tries == 1:
            raise
        say(f"{error} Starting another run.")
        return run_with_kills(airflow, tries - 1)
    return run


def results(run: DagRun) -> dict[str, Any]:
    if run.wait() != "success":
        failed = [task["task_id"] for task in run.tasks() if task["state"] == "failed"]
        raise DemoError(f"The run {run.run_id!r} failed in {', '.join(failed)}.")
    blobs = open_run(run.airflow.workspace, JOB, run.run_id)
    return {
        "corpus, record for record": list(blobs["corpus"]),
        "last model, bit for bit": np.asarray(blobs["model"]).tobytes(),
        "best model, bit for bit": np.asarray(blobs["best_model"]).tobytes(),
        "report": (blobs["report"] / "report.txt").read_text(),
    }


def demonstrate(home: Path) -> None:
    (home / "dags").mkdir()
    shutil.copy(EXAMPLE, home / "dags")
    say("starting Airflow: API server, scheduler and DAG processor, on SQLite and loopback")
    with Airflow(home, home / "dags") as airflow:
        undisturbed = airflow.trigger(JOB, "undisturbed")
        say(f"running dags/{EXAMPLE.name} twice: once with kills and once undisturbed")
        got, expected = results(run_with_kills(airflow)), results(undisturbed)
        say("both runs succeeded; stopping Airflow")

    console.print("\n[bold]The report of the run with kills[/]")
    for line in got["report"].splitlines():
        console.print(f"  {line}", markup=False)
    console.print("\n[bold]Against the undisturbed run[/]")
    for name in expected:
        console.print(f"  {'[green]same[/]   ' if got[name] == expected[name] else '[red]DIFFERS[/]'}  {name}")
    if got != expected:
        raise DemoError("The two runs differ.")


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home = Path(tempfile.mkdtemp(prefix="pipeplugin-demo-"))
    try:
        demonstrate(home)
    except (DemoError, RuntimeError, TimeoutError, KeyboardInterrupt) as error:
        print(f"\n{str(error) or 'Interrupted.'}\nThe logs and the workspace are in {home}", file=sys.stderr)
        return 1
    shutil.rmtree(home)
    return 0


if __name__ == "__main__":
    sys.exit(main())
