"""Imports a DAG file and finds its jobs, however the file holds them."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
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


def import_file(path: Path, package: str = "") -> tuple[list[Job], Finding | None]:
    """Every job that the file builds or holds, and what kept it from importing, if anything did.

    The file can import its neighbours, and what lies in the current folder. Relative imports start at `package`.
    """
    path = path.absolute()
    module = ModuleType(f"pipeplugin_file_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    sys.path += [str(path.parent), str(Path.cwd())]  # last, as in Airflow: a DAG file may share a library's name
    failure = None
    with inspecting() as jobs, redirect_stdout(sys.stderr):
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except InvalidJobError:
            pass  # the file ran a job, whose findings the caller reports
        except (Exception, SystemExit) as error:
            failure = _import_error(path, error)
    held = [value for value in vars(module).values() if type(value) is Job]
    return list(dict.fromkeys([*jobs, *held])), failure


@contextmanager
def isolated_imports(root: Path) -> Iterator[None]:
    """Let a file import from `root`, and then forget what it did: the next folder may have a `common.py` of its own."""
    root = root.absolute()
    search_path, modules = sys.path[:], set(sys.modules)
    sys.path.append(str(root))
    try:
        yield
    finally:
        sys.path[:] = search_path
        installed = [folder for folder in map(Path, search_path) if folder.is_relative_to(root) and folder != root]
        for name in sys.modules.keys() - modules:
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            is_ours = name.partition(".")[0] == "airflow_pipeplugin"
            if file.is_relative_to(root) and not is_ours and not any(map(file.is_relative_to, installed)):
                del sys.modules[name]


def _import_error(path: Path, error: BaseException) -> Finding:
    """Placed at the last line of the file that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    message = f"the file fails to import: {type(error).__name__}: {error}"
    return Finding("import-error", "error", message, str(path), (lines[-1] if lines else None) or 1)
