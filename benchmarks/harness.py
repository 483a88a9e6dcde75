"""Runs contenders in turn, each in a fresh process, and keeps every measurement."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = str(ROOT / ".venv-peers/bin/python")
ENVIRONMENT = {
    # These two slow a current numpy, and the third would make each process compile its imports again.
    **{
        k: v
        for k, v in os.environ.items()
        if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    },
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "SCARF_NO_ANALYTICS": "true",
}
OUT = "<a fresh folder>"

Measurement = dict[str, Any]


@dataclass(frozen=True)
class Contender:
    """A function of `benchmarks.contenders`. Unless it reports its own `seconds`, its whole process is timed."""

    name: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def python(self) -> str:
        return PEERS_PYTHON if self.is_peer else sys.executable

    @property
    def is_floor(self) -> bool:
        return self.function.startswith("floors.")

    @property
    def is_peer(self) -> bool:
        return ".ours" not in self.function and not self.is_floor


@dataclass(frozen=True)
class Row:
    """Contenders that do the same work. Ours comes first."""

    title: str
    contenders: list[Contender]
    options: Callable[[], dict[str, Any]]
    digest: Callable[[Path], Any] | None = None  # of what a contender left in its folder
    memory: bool = False


def run_once(row: Row, contender: Contender, *, timed: bool = True) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        out, printed, log = (Path(folder, name) for name in ("out", "printed", "log"))
        out.mkdir()
        options = {
            key: str(out) if value == OUT else value for key, value in (row.options() | contender.options).items()
        }
        command = [contender.python, "-m", "benchmarks.contenders", contender.function, json.dumps(options)]
        env = ENVIRONMENT if timed else ENVIRONMENT | {"UNTIMED": "1"}  # a feed then looks at all that it is given
        os.sync()  # or one contender's fsync would pay for another's unflushed output
        with printed.open("w") as stdout, log.open("w") as stderr:
            start = time.perf_counter()
            process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=stdout, stderr=stderr)
            peak = peak_memory(process) if row.memory and not timed else None
            if process.wait():
                raise RuntimeError(f"{contender.name} failed on {row.title!r}:\n{log.read_text()[-3000:]}")
            seconds = time.perf_counter() - start
        measurement = {"seconds": seconds, "peak": peak} | json.loads(printed.read_text().splitlines()[-1])
        return measurement | ({"check": row.digest(out)} if row.digest and not timed else {})


def peak_memory(process: subprocess.Popen[Any]) -> int:
    """The highest sum of proportional set sizes, so that pages shared by several processes count once."""
    root, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))
        time.sleep(0.01)
    return peak


def measure(row: Row, repeats: int) -> dict[str, dict[str, Any]]:
    """A first round warms the caches, compares the outputs and watches memory. The timed rounds alternate."""
    first = {each.name: run_once(row, each, timed=False) for each in row.contenders}
    # Only a bare loop may have no output to compare.
    compared = [each.name for each in row.contenders if not each.is_floor or "check" in first[each.name]]
    checks = {name: first[name].get("check") for name in compared}
    if len({json.dumps(check) for check in checks.values()}) > 1:
        raise RuntimeError(f"the outputs of {row.title!r} differ: {checks}")
    seconds: dict[str, list[float]] = {name: [] for name in first}
    for each in row.contenders * repeats:
        measurement = run_once(row, each)
        if "check" in measurement and measurement["check"] != checks[each.name]:
            raise RuntimeError(f"{each.name} gave another output in a timed round of {row.title!r}")
        seconds[each.name].append(measurement["seconds"])
    return {name: first[name] | {"seconds": seconds[name]} for name in first}
