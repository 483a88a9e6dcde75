"""`pipeplugin check`: every finding of every job in some files and folders."""

import argparse
import json
import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from airflow_pipeplugin.cli.loading import import_file, isolated_imports
from airflow_pipeplugin.cli.main import UsageError
from airflow_pipeplugin.job import analyze
from airflow_pipeplugin.plan.findings import Finding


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
        print(f"{_count(jobs, 'job')} checked: {_count(errors, 'error')}, {_count(len(findings) - errors, 'warning')}")
    return int(any(args.strict or finding.severity == "error" for finding in findings))


def _check(paths: Sequence[Path]) -> tuple[list[Finding], int]:
    """The findings, and the number of jobs."""
    findings: list[Finding] = []
    jobs = set()
    files = {file.absolute(): path if path.is_dir() else path.parent for path in paths for file in _python_files(path)}
    for file, root in files.items():
        with isolated_imports(root):
            found, failure = import_file(file)
            findings += [failure] if failure else []
            for job in found:
                findings += analyze(job)
                jobs.add((job.name, job.location.file, job.location.line))  # two files may import one job
    if not jobs and not findings:
        problem = (
            f"no job is built in {', '.join(map(str, paths))}; check the path, and that the file calls its factory"
        )
        findings.append(Finding("no-job", "error", problem, str(paths[0]), 1))
    return [replace(finding, file=_shortest(finding.file)) for finding in dict.fromkeys(findings)], len(jobs)


def _python_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not _is_venv(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py") and not name.startswith("."))


def _is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists()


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


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
