"""The work of a unit whose task is a function or a tree of steps."""

from typing import Any

from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.plan.model import STOP
from airflow_pipeplugin.runtime.assignment import Assignment
from airflow_pipeplugin.runtime.context.context import Context
from airflow_pipeplugin.runtime.context.memory import Memory
from airflow_pipeplugin.runtime.context.tracker import Tracker
from airflow_pipeplugin.runtime.folders import is_local_copy
from airflow_pipeplugin.runtime.outputs import Done
from airflow_pipeplugin.runtime.saver import Saver, StartOver
from airflow_pipeplugin.runtime.steps.run import run_steps, should_stop
from airflow_pipeplugin.state.errors import DamagedError
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals, seed_globals


def do_steps(assignment: Assignment, setting: Setting, saver: Saver, saved: Any) -> Done:
    compiled, task, blobs = assignment.compiled, assignment.task, assignment.blobs
    carried = blobs.load(assignment.carried, unbuilt=True) if assignment.carried else {}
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
