"""A check for your own tests: does this pipe or job give the same result when it is interrupted?"""

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from airflow_pipeplugin.data.dataset import Dataset
from airflow_pipeplugin.data.pipe import Pipe
from airflow_pipeplugin.data.stream import Streamable
from airflow_pipeplugin.job import Job
from airflow_pipeplugin.runtime.folders import is_local_copy
from airflow_pipeplugin.runtime.local import run_job
from airflow_pipeplugin.runtime.run import Run
from airflow_pipeplugin.runtime.workspace import Attempt
from airflow_pipeplugin.state import codec

__all__ = ["assert_resumable"]


class _Interruption(BaseException):
    """Passes through the code's `except Exception`."""


def assert_resumable(
    subject: Job | Streamable,
    *,
    points: int = 20,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    max_epochs: int | None = None,
    logical_date: datetime | None = None,
) -> None:
    """Raise `AssertionError` unless every interrupted run ends with the same blobs as an undisturbed one.

    Each run has a temporary workspace and commits at every boundary. It is interrupted at one of up to `points`
    places, spread over the whole job, resumed, interrupted again, and resumed to its end. A pipe or a `Loader`
    resumes with another number of workers, and a pipe's sink writes into the workspace; a job's sinks write to
    their own paths.
    """
    if not isinstance(subject, Job) and not hasattr(subject, "open"):
        raise TypeError(f"assert_resumable takes a job, a pipe or a Loader, not {type(subject).__name__}")
    date = logical_date or datetime.now(UTC)
    given = {"params": params, "inputs": inputs, "max_epochs": max_epochs, "logical_date": date}
    seen: list[Attempt] = []
    with tempfile.TemporaryDirectory(prefix="pipeplugin-") as folder:
        expected = _blobs(_run(subject, Path(folder), 1, seen.append, given))
    for point in sorted({index * len(seen) // points for index in range(points)} if seen else ()):
        where = f"After an interruption in {seen[point].unit}, at point {point + 1} of {len(seen)}"
        with tempfile.TemporaryDirectory(prefix="pipeplugin-") as folder:
            for workers, at in ((1, point), (2, 5 + point % 4)):
                with suppress(_Interruption):
                    _run(subject, Path(folder), workers, _interrupter(at), given)
            run = _run(subject, Path(folder), 1, None, given)
            for note in run.folder.attempts():
                if note.started_over:
                    raise AssertionError(f"{where}, {note.unit} started over, because {note.started_over}")
            if difference := next(_differences("", expected, _blobs(run)), None):
                raise AssertionError(f"{where}, {difference}. Is all that the loop builds up in ctx.resume(...)?")


def _interrupter(point: int) -> Callable[[Attempt], None]:
    """A task reports before and after each commit, and when it starts and ends."""
    reports = count()

    def watch(note: Attempt) -> None:
        if next(reports) == point:
            raise _Interruption

    return watch


def _run(subject: Job | Streamable, folder: Path, workers: int, watcher: Any, given: dict[str, Any]) -> Run:
    compiled = (subject if isinstance(subject, Job) else _as_job(subject, workers)).check()
    plan = copy.deepcopy(compiled.plan)
    for index, node in enumerate(plan.nodes):
        node.workspace = node.workspace and str(folder / f"node-{index}")
    compiled = replace(compiled, plan=plan, commit_every=0)
    return run_job(compiled, workspace=folder / "shared", run_id="check", watcher=watcher, **given)


def _as_job(source: Streamable, workers: int) -> Job:
    job = Job("check", allow_pickle=True)
    if isinstance(source, Pipe) and source.sink:
        job.download.add("dataset", replace(source, sink=replace(source.sink, path=None)), workers=workers)
        return job

    @job.download.task(version="any number of workers")
    def records(ctx: Any) -> Any:
        state = ctx.resume(records=[])
        for record in ctx.feed(source, workers=workers if isinstance(source, Pipe) else None):
            state.records.append(record)
        return state.records

    return job


def _blobs(run: Run) -> dict[str, Any]:
    blobs = {"the number of epochs": run.epochs}
    for name in run:
        with suppress(KeyError):  # no epoch writes it
            blobs |= {f"{name} of epoch {index + 1}": _content(value) for index, value in enumerate(run.history(name))}
        blobs[name] = _content(run[name])
    return blobs


def _content(value: Any) -> Any:
    """Datasets and folders count by what they hold, not by where they are."""
    if isinstance(value, Dataset):
        return {"records": list(value), "rejected": [str(rejected) for rejected in value.rejected]}
    if is_local_copy(value):
        path = Path(value)
        return {each.name: _content(each) for each in sorted(path.iterdir())} if path.is_dir() else path.read_bytes()
    if type(value) is dict:
        return {key: _content(member) for key, member in value.items()}
    return type(value)(map(_content, value)) if type(value) in (list, tuple) else value


def _differences(path: str, expected: Any, found: Any) -> Iterator[str]:
    if type(expected) is type(found) and isinstance(expected, dict) and list(expected) == list(found):
        for key in expected:
            yield from _differences(f"{path}[{key!r}]" if path else key, expected[key], found[key])
    elif type(expected) is type(found) and isinstance(expected, (list, tuple)):
        for index, pair in enumerate(zip(expected, found, strict=False)):
            yield from _differences(f"{path}[{index}]", *pair)
        if len(expected) != len(found):
            yield f"{path} has {len(found)} items instead of {len(expected)}"
    elif not _same(expected, found):
        yield f"{path or 'the run'} is {found!r:.300} instead of {expected!r:.300}"


def _same(expected: Any, found: Any) -> bool:
    if codec.encode(expected, allow_pickle=True) == codec.encode(found, allow_pickle=True):
        return True
    try:  # equal sets, tables and pickled objects may be stored differently
        return type(expected) is type(found) and (expected == found) is True
    except ValueError:
        return False
