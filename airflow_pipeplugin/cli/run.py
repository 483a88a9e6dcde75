"""`pipeplugin run`: a job in this process, with progress bars on a terminal and log lines elsewhere."""

import argparse
import json
import logging
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from airflow_pipeplugin.cli.loading import load_jobs
from airflow_pipeplugin.cli.main import CommandError, UsageError
from airflow_pipeplugin.plan.findings import InvalidJobError
from airflow_pipeplugin.runtime.local import Watcher, new_run_id, run_job
from airflow_pipeplugin.runtime.run import Run
from airflow_pipeplugin.runtime.task import RunArgumentError
from airflow_pipeplugin.runtime.termination import TerminatedError
from airflow_pipeplugin.runtime.wording import counted
from airflow_pipeplugin.runtime.workspace import WorkspaceError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the Python file that builds the job")
    parser.add_argument("--job", metavar="NAME", help="which job, if the file has several")
    parser.add_argument("--workspace", metavar="W", help="a folder or URL (default: PIPEPLUGIN_WORKSPACE, .pipeplugin)")
    parser.add_argument("--run-id", metavar="ID", help="the same id resumes a run (default: a new run)")
    for option, what in (("--param", "a param"), ("--input", "an external blob")):
        text = f"{what}, as JSON or plain text; may be repeated"
        parser.add_argument(option, metavar="K=V", type=_pair, action="append", default=[], help=text)
    parser.add_argument("--max-epochs", metavar="N", type=_positive, help="in place of the job's own limit")
    parser.add_argument("--logical-date", metavar="DATE", type=_date, help="for {{ ds }} in paths (default: now)")


def main(args: argparse.Namespace) -> int:
    job, *others = load_jobs(args.path, args.job)
    if others:
        names = ", ".join(each.name for each in (job, *others))
        raise UsageError(f"{args.path} has several jobs ({names}); choose one with --job")
    run_id = new_run_id() if args.run_id is None else args.run_id
    params = {name: _value(text, job.params.get(name)) for name, text in args.param}
    inputs = {name: _value(text, None) for name, text in args.input}
    try:
        with _display() as watcher:
            run = run_job(
                job.check(),
                workspace=args.workspace,
                run_id=run_id,
                params=params,
                inputs=inputs,
                max_epochs=args.max_epochs,
                logical_date=args.logical_date,
                watcher=watcher,
            )
    except RunArgumentError as error:
        raise UsageError(str(error)) from error
    except (InvalidJobError, WorkspaceError) as error:
        raise CommandError(str(error)) from error
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if not isinstance(error, (KeyboardInterrupt, TerminatedError)):
            _print_traceback(error)
        print(f"The run did not finish. To resume it, run again with --run-id {shlex.quote(run_id)}", file=sys.stderr)
        return 130 if isinstance(error, KeyboardInterrupt) else 143 if isinstance(error, TerminatedError) else 1
    _print_summary(run, job.name)
    return 0


def _print_traceback(error: BaseException) -> None:
    """Without the runner's frames, which are the same for every error."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("airflow_pipeplugin."):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _print_summary(run: Run, job_name: str) -> None:
    epochs = run.epochs
    after = f" after {counted(epochs, 'epoch')}" if epochs else ""
    print(f"Run {run.run_id} finished{after}, in {run.folder.storage.url}")
    previews = run.previews()
    for name, preview in previews.items():
        print(f"  {name}" if preview is None else f"  {name} = {preview}")
    if None in previews.values():
        print(f"To load a blob: open_run({run.folder.workspace.url!r}, {job_name!r}, {run.run_id!r})[NAME]")


@contextmanager
def _display() -> Iterator[Watcher | None]:
    if not sys.stderr.isatty():
        with _logging_to(logging.StreamHandler(), "%(asctime)s %(levelname)s %(message)s"):
            yield None
        return
    from airflow_pipeplugin.cli.bars import Bars

    with Bars() as bars, _logging_to(bars.log_handler(), "%(message)s"):
        yield bars.show


@contextmanager
def _logging_to(handler: logging.Handler, form: str) -> Iterator[None]:
    """Our own lines and `ctx.log`'s, whatever the job's file has done to the root logger."""
    logger = logging.getLogger("airflow_pipeplugin")
    before = logger.level, logger.propagate
    handler.setFormatter(logging.Formatter(form, "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def _value(text: str, default: Any) -> Any:
    """A param whose default is text stays text, so that `--param day=20260101` is no number."""
    try:
        value = json.loads(text)
    except ValueError:
        if default is None or isinstance(default, str):
            return text
        raise UsageError(f"{text!r} is not JSON, as the param's default is: {json.dumps(default)}") from None
    return text if isinstance(default, str) and not isinstance(value, str) else value


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-01-31 or 2026-01-31T06:00") from None
