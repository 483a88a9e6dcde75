"""Imports a DAG file and finds its jobs, however the file holds them."""

import hashlib
import sys
import traceback
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from airflow_pipeplugin.cli.main import CommandError, UsageError
from airflow_pipeplugin.job import Job, inspecting
from airflow_pipeplugin.plan.findings import Finding, InvalidJobError


def load_jobs(path: str | Path, name: str | None = None) -> list[Job]:
    """The jobs of a file, or only the one with this name. There is at least one."""
    if not Path(path).is_file():
        raise UsageError(f"{path} is not a file; name the Python file that builds the job")
    jobs, failure = import_file(Path(path))
    if failure is not None:
        raise CommandError(str(failure))
    if not jobs:
        raise CommandError(f"{path} builds no job; if a function builds it, call that function in the file")
    chosen = [job for job in jobs if name in (None, job.name)]
    if not chosen:
        raise UsageError(f"{path} has no job {name!r}; it has {', '.join(repr(job.name) for job in jobs)}")
    return chosen


def import_file(path: Path, root: Path | None = None) -> tuple[list[Job], Finding | None]:
    """Every job that the file builds or holds, and what kept it from importing, if anything did.

    The file can import its neighbours, and what lies in `root`, as from Airflow's DAGs folder.
    """
    path = path.absolute()
    module = ModuleType(f"pipeplugin_file_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    for folder in (Path.cwd(), root or path.parent, path.parent):
        sys.path.insert(0, str(folder.absolute()))
    failure = None
    with inspecting() as jobs, redirect_stdout(sys.stderr):
        try:
            code = SourceFileLoader(module.__name__, str(path)).source_to_code(path.read_bytes(), str(path))
            exec(code, vars(module))
        except InvalidJobError:
            pass  # the file ran a job, whose findings the caller reports
        except (Exception, SystemExit) as error:
            failure = _import_error(path, error)
    held = [value for value in vars(module).values() if type(value) is Job]
    return list(dict.fromkeys([*jobs, *held])), failure


def _import_error(path: Path, error: BaseException) -> Finding:
    """Placed at the last line of the file that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    message = f"the file fails to import: {type(error).__name__}: {error}"
    return Finding("import-error", "error", message, str(path), (lines[-1] if lines else None) or 1)
