"""`pipeplugin check`: every finding of every job in some files and folders."""

import argparse
import json
import linecache
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from airflow_pipeplugin.cli.loading import import_file, isolated_imports
from airflow_pipeplugin.cli.main import UsageError
from airflow_pipeplugin.job import analyze
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.runtime.wording import counted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="Python files, or folders of them")
    parser.add_argument("--format", choices=["text", "json", "github"], default="text")
    parser.add_argument("--strict", action="store_true", help="also fail on warnings")


def main(args: argparse.Namespace) -> int:
    findings, jobs = _check(args.paths)
    if args.format == "json":
        print(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            print(_as_annotation(finding) if args.format == "github" else _as_text(finding))
        errors = sum(finding.severity == "error" for finding in findings)
        warnings = len(findings) - errors
        print(f"{counted(jobs, 'job')} checked: {counted(errors, 'error')}, {counted(warnings, 'warning')}")
    return int(any(args.strict or finding.severity == "error" for finding in findings))


def _check(paths: Sequence[Path]) -> tuple[list[Finding], int]:
    """The findings, and the number of jobs."""
    findings: list[Finding] = []
    jobs: dict[tuple[str, str, int], set[Finding]] = {}
    files = {file.absolute(): path if path.is_dir() else path.parent for path in paths for file in _python_files(path)}
    for file, root in files.items():
        with isolated_imports(root):
            found, failure = import_file(file, package=".".join(file.parent.relative_to(root.absolute()).parts))
            findings += [failure] if failure else []
            for job in found:
                known = jobs.setdefault((job.name, job.location.file, job.location.line), set())
                fresh = [finding for finding in analyze(job) if finding not in known]  # two files may import one job
                known.update(fresh)
                findings += fresh
    if not jobs and not findings:
        problem = f"no job is built in {', '.join(map(str, paths))}; if a function builds it, call that function"
        findings.append(Finding("no-job", "error", problem, str(paths[0]), 1))
    return [replace(finding, file=_shortest(finding.file)) for finding in findings], len(jobs)


def _python_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if not path.is_dir():
        yield path
    else:
        yield from _files_under(path, {})


def _files_under(folder: Path, ignores: Mapping[Path, GitIgnoreSpec]) -> Iterator[Path]:
    """Not what is hidden, in a virtual environment, or named in an `.airflowignore`."""
    if (listing := folder / ".airflowignore").is_file():
        ignores = {**ignores, folder: GitIgnoreSpec.from_lines(listing.read_text(encoding="utf-8-sig").splitlines())}
    for entry in sorted(folder.iterdir()):
        slash = "/" if entry.is_dir() else ""
        is_ignored = any(spec.match_file(f"{entry.relative_to(top)}{slash}") for top, spec in ignores.items())
        if is_ignored or entry.name.startswith("."):
            continue
        if entry.is_dir() and not (entry / "pyvenv.cfg").exists() and entry.resolve() not in entry.absolute().parents:
            yield from _files_under(entry, ignores)
        elif entry.suffix == ".py" and entry.is_file():
            yield entry


def _shortest(file: str) -> str:
    """Relative to the current folder if it lies there, as editors and GitHub expect."""
    return str(Path(file).relative_to(Path.cwd())) if Path(file).is_relative_to(Path.cwd()) else file


def _as_text(finding: Finding) -> str:
    source = linecache.getline(os.path.abspath(finding.file), finding.line).rstrip()
    return f"{finding}\n{finding.line:6} | {source}" if source and finding.code != "no-job" else str(finding)


def _as_annotation(finding: Finding) -> str:
    file = _escape(finding.file).replace(":", "%3A").replace(",", "%2C")
    return f"::{finding.severity} file={file},line={finding.line},title={finding.code}::{_escape(finding.message)}"


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
