"""The two kinds of work that a unit does: a pipe or a phase of one, and a tree of steps."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_pipeplugin.data.stream import InputChangedError, Setting, Stream
from airflow_pipeplugin.plan.model import STOP
from airflow_pipeplugin.runtime.assignment import Assignment
from airflow_pipeplugin.runtime.context.context import Context
from airflow_pipeplugin.runtime.context.memory import Memory
from airflow_pipeplugin.runtime.context.tracker import Tracker
from airflow_pipeplugin.runtime.fingerprint.reach import digest
from airflow_pipeplugin.runtime.folders import is_local_copy
from airflow_pipeplugin.runtime.saver import Saver, StartOver
from airflow_pipeplugin.runtime.steps.run import run_steps, should_stop
from airflow_pipeplugin.runtime.workspace import RedoError
from airflow_pipeplugin.state.errors import DamagedError
from airflow_pipeplugin.workers.seeds import capture_globals, derive, restore_globals, seed_globals

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe

SHARDS_GONE = "what the earlier phases staged is gone, as it is once the dataset has been published"


class Done(NamedTuple):
    blobs: dict[str, Any]
    handover: Any = None  # for the next epoch or phase
    facts: dict[str, Any] | None = None  # go into the result as they are


def do_work(assignment: Assignment, saver: Saver, saved: Any) -> Done:
    """Raises `StartOver` if `saved` turns out to be of no use."""
    compiled, task, unit, folder = assignment.compiled, assignment.task, assignment.unit, assignment.folder
    setting = Setting(
        seed=derive(compiled.seed, task.id, unit.epoch),
        blobs=assignment.load_inputs(),
        render=assignment.render,
        allow_pickle=compiled.allow_pickle,
        generation=saver.journal.generation,
        on_rejected=saver.reporter.rejected,
        check_fence=saver.journal.check,
        run_key=digest(repr((folder.dag_id, folder.group_id, folder.run_id, task.id, unit.epoch))),
    )
    files = assignment.home.unit(unit.whole)
    pipe = compiled.pipe(task)
    if pipe is None:
        return _do_steps(assignment, replace(setting, parts=files / "scratch"), saver, saved)
    parts = files / "parts"
    on_staged = partial(saver.journal.depend_on, parts)
    setting = replace(setting, workers=task.workers, parts=parts, on_staged=on_staged, memory=folder.memory(task.id))
    try:
        return _do_pipe(assignment, pipe, setting, saver, saved)
    except InputChangedError as error:
        for first in assignment.first_phase():
            raise RedoError(first, str(error).rstrip(".")) from error
        raise StartOver(str(error)) from error
    except RedoError as error:
        raise RedoError(assignment.first_phase()[0], SHARDS_GONE) from error


def _do_steps(assignment: Assignment, setting: Setting, saver: Saver, saved: Any) -> Done:
    compiled, task, blobs = assignment.compiled, assignment.task, assignment.blobs
    carried = blobs.load(assignment.carried) if assignment.carried else {}
    tracker = Tracker(saver, Memory(blobs.folders, compiled.allow_pickle), saved or {}, carried)
    saver.termination.commit_ahead, resumes = tracker.can_commit_soon, bool(tracker.replay)
    ctx = Context(tracker, setting, assignment.record, assignment.epoch, assignment.host.log)
    callers = capture_globals()
    seed_globals(setting.seed, devices=True)
    try:
        if task.group == STOP:
            done = Done({}, facts={"stop": should_stop(compiled, task, setting.blobs, ctx)})
        else:
            done = Done(run_steps(compiled, task, setting.blobs, ctx))
        carry = tracker.finish()
        return done._replace(handover=carry if assignment.unit.epoch else None)
    except (FileExistsError, FileNotFoundError, DamagedError) as error:
        if tracker.replay and (isinstance(error, DamagedError) or is_local_copy(error.filename)):
            raise StartOver(f"the retry could not get back to the last commit: {error}") from error
        raise
    except UnboundLocalError as error:
        if resumes:
            raise StartOver(f"the retry skipped the code that sets a local; put it in ctx.resume ({error})") from error
        raise
    finally:
        tracker.close()
        restore_globals(callers)


def _do_pipe(assignment: Assignment, pipe: "Pipe", setting: Setting, saver: Saver, saved: Any) -> Done:
    task, unit = assignment.task, assignment.unit
    stream: Any
    if assignment.phase:
        from airflow_pipeplugin.data.engine.phases import open_phase

        earlier = assignment.earlier_phases()
        stream = open_phase(
            pipe, assignment.phase, setting, saved, shard=unit.shard, shards=task.shards, earlier=earlier
        )
        result = _drain(stream, stream.result, saver, frozen=saved is not None)
    else:
        stream = pipe.open(setting, saved)
        result = _drain(stream, stream.publish, saver, frozen=saved is not None)
    if unit.phase:
        saver.journal.settle_files()  # the result names them
        return Done({}, handover=result)
    rejected = (saver.reporter.note.progress or {}).get("rejected", 0)
    return Done({task.outputs[0]: result}, facts={"records": len(result), "rejected": rejected})


def _drain(stream: Stream, result: Callable[[], Any], saver: Saver, *, frozen: bool) -> Any:
    with closing(stream):
        if not frozen:
            saver.commit(stream.state(), progress=False)
        saver.termination.commit_ahead = lambda: True
        next_look = 0.0
        for _ in iter(stream.__next__, object()):
            if (now := monotonic()) >= next_look:
                next_look = now + saver.look_every
                saver.reporter.advance(stream.progress())
                if saver.due():
                    saver.commit(stream.state())
        saver.termination.commit_ahead = lambda: False
        if saver.due():
            saver.commit(stream.state())
        saver.journal.flush()
        value = result()
        saver.reporter.advance(stream.progress())
        return value
