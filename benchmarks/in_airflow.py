"""A job against hand-written tasks that do the same, under one real scheduler: `python -m benchmarks.in_airflow`.

The scheduler idles for 0.1 s instead of Airflow's 1 s, which would hide what the tasks themselves cost.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from airflow_pipeplugin import open_run
from benchmarks.harness import ENVIRONMENT, ROOT
from benchmarks.inputs import corpus, documents, write_jsonl
from benchmarks.report import HEADER, table_rows
from demo.services import Airflow

DAGS = ROOT / "benchmarks/dags"
CONTENDERS = {"ours": "pipeplugin", "by_hand": "hand-written tasks"}  # by DAG id, which is also the file's name
WITH_FLOOR = CONTENDERS | {"bare": "those, with our requests to Airflow"}
PARSE = """
import sys, time
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG, task, task_group
start = time.perf_counter()
bag = DagBag(sys.argv[1])
assert bag.dags, bag.import_errors
print(time.perf_counter() - start)
"""

Seconds = dict[str, float]  # by the title of a row


def quiet_airflow(home: Path, dags: Path) -> Airflow:
    """One that parses each file once, and has none of the variables that would slow its tasks."""
    config = {"dag_processor.min_file_process_interval": 10**6}
    airflow = Airflow(home, dags, config=config, env={"PYTHONPATH": str(ROOT)})
    for name in os.environ.keys() - ENVIRONMENT.keys():
        airflow.env.pop(name, None)
    return airflow


def timed_run(airflow: Airflow, dag_id: str, **params: str) -> tuple[str, float]:
    """The run's id, and the seconds from its start to its end by Airflow's own record."""
    os.sync()
    started = airflow.trigger(dag_id, conf=params)
    if started.wait() != "success":
        errors = [line["error_detail"] for line in started.log() if line.get("error_detail")]
        raise RuntimeError(f"{dag_id} failed: {errors}")
    record = airflow.api("GET", started.path)
    start, end = (datetime.fromisoformat(record[name]) for name in ("start_date", "end_date"))
    return started.run_id, (end - start).total_seconds()


def run(airflow: Airflow, title: str, source: str, outputs: set[str], dag_id: str) -> Seconds:
    run_id, seconds = timed_run(airflow, dag_id, source=source)
    if dag_id == "ours":
        best = open_run(airflow.workspace, dag_id, run_id)["best"]
    else:
        best = json.loads((airflow.home / "by_hand" / run_id / "best.json").read_text())
    outputs.add(json.dumps(best))
    if len(outputs) > 1:
        raise RuntimeError(f"the outputs of {title!r} differ: {outputs}")
    return {title: seconds}


def parse_in_the_processor(airflow: Airflow, dag_id: str) -> Seconds:
    def parsed_again() -> Any:
        dag = airflow.api("GET", f"/dags/{dag_id}")
        return dag if dag["last_parsed_time"] != before["last_parsed_time"] else None

    before = airflow.api("GET", f"/dags/{dag_id}")
    airflow.api("PUT", f"/parseDagFile/{before['file_token']}")
    dag = airflow.wait_for(parsed_again, f"the parsing of {dag_id}", every=0.5)
    return {"Parse a DAG file, in Airflow's DAG processor": dag["last_parse_duration"]}


def parse_alone(env: dict[str, str], dag_id: str) -> Seconds:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", PARSE, DAGS / f"{dag_id}.py"], env=env, text=True)
    return {
        "Parse a DAG file, whole process": time.perf_counter() - start,
        "Parse a DAG file, only Airflow imported": float(printed.splitlines()[-1]),
    }


def compare(measure: Callable[[str], Seconds], repeats: int, names: dict[str, str] = CONTENDERS) -> None:
    rounds = [{name: measure(dag_id) for dag_id, name in names.items()} for _ in range(repeats)]
    for title in rounds[0][names["ours"]]:
        row = {name: {"seconds": [each[name][title] for each in rounds], "peak": None} for name in names.values()}
        print(table_rows(title, row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--megabytes", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        tiny = write_jsonl(data / "tiny", documents(), megabytes=0.1, files=2)
        sources = {"Airflow run, 0.1 MB": tiny, f"Airflow run, {args.megabytes} MB": corpus(data, args.megabytes)}
        airflow = quiet_airflow(data / "airflow", DAGS)
        print(HEADER)
        with airflow:
            for dag_id in WITH_FLOOR:
                run(airflow, "warming up", tiny, set(), dag_id)
            for title, source in sources.items():
                compare(partial(run, airflow, title, source, set()), args.repeats, WITH_FLOOR)
            compare(partial(parse_in_the_processor, airflow), args.repeats)
        compare(partial(parse_alone, airflow.env), args.repeats)


if __name__ == "__main__":
    main()
