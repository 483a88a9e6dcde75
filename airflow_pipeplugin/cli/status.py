"""`pipeplugin status`: a workspace's runs, or one run in full."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from airflow_pipeplugin.cli import runs
from airflow_pipeplugin.cli.main import CommandError
from airflow_pipeplugin.runtime import wording
from airflow_pipeplugin.runtime.status import RunStatus, TaskStatus, read_status

_COLOURS = {"success": "green", "running": "cyan", "failed": "red", "killed": "red", "silent": "yellow"}
_REJECTED_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    runs.add_filters(parser)
    parser.add_argument("--run-id", metavar="ID", help="show this run in full")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="show the newest N runs (default: 20)")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")


def main(args: argparse.Namespace) -> int:
    with runs.plain_errors():
        found = runs.find(args, args.run_id)
        if args.run_id and not found:
            raise CommandError(f"there is no run {args.run_id!r} in {runs.workspace(args).url}")
        statuses = [read_status(folder) for folder, _ in found[: args.limit]]
    if args.format == "json":
        print(json.dumps([asdict(status) for status in statuses], indent=2))
        return 0
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    if not statuses:
        wanted = "".join(f" of {name!r}" for name in (args.job, args.dag_id) if name)
        console.print(f"There are no runs{wanted} in {runs.workspace(args).url}.")
    elif args.run_id or len(found) == 1:
        for status in statuses:
            for part in _details(status):
                console.print(part, soft_wrap=not isinstance(part, Table))
    else:
        console.print(_listing(statuses))
        console.print(f"\n{len(statuses)} of {len(found)} runs. Add --run-id to see one in full.")
    return 0


def _listing(statuses: list[RunStatus]) -> Table:
    table = _table("job", "run", "state", "started", "took", "epochs")
    for run in statuses:
        started = f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}"
        took = wording.duration(run.updated - run.started)
        table.add_row(runs.label(run), runs.printable(run.run_id), _state(run.state), started, took, _epochs(run))
    return table


def _details(run: RunStatus) -> Iterator[RenderableType]:
    facts = f", {_epochs(run)} epochs" if run.max_epochs else ""
    yield Text.assemble((runs.label(run), "bold"), f" {runs.printable(run.run_id)}: ", _state(run.state), facts, "\n")
    table = _table("task", "epoch", "state", "done", "records", "rate", "took", "left", "blobs")
    for task in run.tasks:
        table.add_row(task.id, str(task.epoch or ""), _state(task.state), *_figures(task))
    yield table
    for task in run.tasks:
        if lines := list(_events(task)):
            yield Text(f"\n{task.id}" + (f", epoch {task.epoch}" if task.epoch else ""), "bold")
            yield from (f"  {runs.printable(line)}" for line in lines)
    for warning in run.warnings:
        yield runs.printable("\n{file}:{line}: warning: {message} [{code}]".format(**warning))


def _figures(task: TaskStatus) -> list[str]:
    return [
        "" if task.fraction is None else f"{task.fraction:.0%}",
        f"{task.records:,}" if task.records else "",
        wording.rate(task.rate) if task.rate else "",
        wording.duration(task.seconds) if task.attempts else "",
        "" if task.seconds_left is None else wording.duration(task.seconds_left),
        ", ".join(f"{name}={wording.number(value)}" for name, value in task.numbers.items()),
    ]


def _events(task: TaskStatus) -> Iterator[str]:
    for attempt in task.attempts:
        if attempt.eventful:
            ending = f"{attempt.outcome}: {attempt.error}" if attempt.error else attempt.outcome
            yield f"{wording.attempt_name(attempt)}: {wording.attempt_start(attempt)}; {ending}"
    if task.rejected:
        yield f"{task.rejected:,} rejected"
    for rejected in task.rejected_records[:_REJECTED_SHOWN]:
        yield "  {file}, line {line}: {cause}".format(**rejected)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        numeric = heading in ("epoch", "done", "records", "rate", "took", "left")
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    return table


def _state(state: str) -> Text:
    return Text(state, _COLOURS.get(state, "dim"))


def _epochs(run: RunStatus) -> str:
    return f"{run.epochs} of {run.max_epochs}" if run.max_epochs else ""
