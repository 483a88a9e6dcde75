"""Starts and stops a real Airflow on loopback: API server, scheduler and DAG processor."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import psutil

PATIENCE = 300  # seconds; generous, because a wait ends as soon as its condition holds
SETTINGS = {
    "api.host": "127.0.0.1",
    "api.workers": 1,
    "core.dagbag_import_timeout": PATIENCE,
    "core.dags_are_paused_at_creation": False,
    "core.executor": "LocalExecutor",
    "core.load_examples": False,
    "core.parallelism": 4,
    "dag_processor.dag_file_processor_timeout": PATIENCE,
    "dag_processor.min_file_process_interval": 600,
    "scheduler.scheduler_idle_sleep_time": 0.1,
    "workers.execution_api_timeout": 60,  # on a busy machine, a call that is sent twice fails its task
}


def free_port(wanted: int = 0) -> int:
    """Any free port, or the wanted one. Raises `OSError` if that is taken."""
    with socket.create_server(("127.0.0.1", wanted)) as server:
        return server.getsockname()[1]


def end(process: psutil.Process, grace: float = 2) -> None:
    """End a process and all its descendants, which for Airflow span several process groups."""
    family = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    for stop, wait in ((psutil.Process.terminate, grace), (psutil.Process.kill, 1)):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                stop(member)
        _, family = psutil.wait_procs(family, timeout=wait)


class Airflow:
    """A context manager. `config` maps "section.option" to a value; `env` reaches every service and task.

    Settings of another Airflow in the caller's environment are left out, so its database is never touched.
    """

    def __init__(
        self,
        home: Path,
        dags: Path,
        *,
        port: int = 0,
        config: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        users: Mapping[str, str] | None = None,
    ) -> None:
        self.home = home.absolute()
        self.workspace = self.home / "pipeplugin"
        self.users = {"admin": "admin", **(users or {})}  # name: role
        self.password = secrets.token_urlsafe(12)
        self.processes: dict[str, psutil.Popen] = {}
        port = free_port(port)
        self.url = f"http://127.0.0.1:{port}"
        # The server may close a kept connection just as it is used again.
        self._client = httpx.Client(
            base_url=self.url, timeout=PATIENCE, trust_env=False, headers={"Connection": "close"}
        )
        settings = {
            **SETTINGS,
            "api.base_url": self.url,
            "api.port": port,
            "api.secret_key": secrets.token_hex(32),
            "api_auth.jwt_secret": secrets.token_hex(64),
            "core.dags_folder": dags.absolute(),
            "core.execution_api_server_url": f"{self.url}/execution/",
            "core.simple_auth_manager_passwords_file": self.home / "passwords.json",
            "core.simple_auth_manager_users": ",".join(f"{name}:{role}" for name, role in self.users.items()),
            **(config or {}),
        }
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PIPEPLUGIN"))},
            **{f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in settings.items()},
            "AIRFLOW_HOME": str(self.home),
            "NO_PROXY": "127.0.0.1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            **(env or {}),
        }

    def __enter__(self) -> Self:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(self.users, self.password)))
        try:
            self.cli("db", "migrate")
            self.start("api-server", "api-server")
            self.start("scheduler", "scheduler", "--skip-serve-logs")
            self.start("dag-processor", "dag-processor")
            self._client.headers["Authorization"] = f"Bearer {self.wait_for(self._log_in, 'the API server')}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        for name in reversed(list(self.processes)):
            self.stop(name)

    def start(self, name: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        """Run an `airflow` command as a service, with its output in `<home>/<name>.log`."""
        with (self.home / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                env={**self.env, **(env or {})},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name: str) -> None:
        end(self.processes.pop(name))

    def cli(self, *arguments: str) -> str:
        """Run an `airflow` command to its end, and return what it printed."""
        command = [sys.executable, "-m", "airflow", *arguments]
        done = subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def api(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call the REST API as the admin. `path` follows /api/v2."""
        response = self._client.request(method, f"/api/v2{path}", json=body, params=query)
        if response.is_error:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def wait_for[T](self, condition: Callable[[], T | None], what: str, every: float = 0.3) -> T:
        """The first true value of `condition`."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            for name, process in self.processes.items():
                if process.poll() is not None:
                    output = (self.home / f"{name}.log").read_text(errors="replace")
                    raise RuntimeError(f"The {name} ended while we waited for {what}:\n{output[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {PATIENCE} s for {what}. The logs are in {self.home}.")
            time.sleep(every)
        return value

    def wait_for_dag(self, dag_id: str) -> None:
        self.wait_for(lambda: self._knows(dag_id), f"the DAG {dag_id}")

    def trigger(self, dag_id: str, run_id: str | None = None, **body: object) -> DagRun:
        """Start a run, once the DAG has been parsed. `body` may hold `conf` and `logical_date`."""
        self.wait_for_dag(dag_id)
        run = self.api("POST", f"/dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "logical_date": None, **body})
        return DagRun(self, dag_id, run["dag_run_id"])

    def _log_in(self) -> str | None:
        with suppress(httpx.TransportError):
            response = self._client.post("/auth/token", json={"username": "admin", "password": self.password})
            return response.raise_for_status().json()["access_token"]
        return None

    def _knows(self, dag_id: str) -> bool:
        if self._client.get(f"/api/v2/dags/{dag_id}").is_success:
            return True
        for error in self.api("GET", "/importErrors")["import_errors"]:
            raise RuntimeError(f"{error['filename']} does not import:\n{error['stack_trace']}")
        return False


class DagRun:
    """One run, as the REST API shows it."""

    def __init__(self, airflow: Airflow, dag_id: str, run_id: str) -> None:
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def state(self) -> str:
        return self.airflow.api("GET", self.path)["state"]

    def wait(self) -> str:
        """The final state: "success" or "failed"."""
        ended = lambda: state if (state := self.state()) in ("success", "failed") else None  # noqa: E731
        return self.airflow.wait_for(ended, f"the end of {self.dag_id}", every=0.5)

    def tasks(self, task_id: str | None = None) -> list[dict[str, Any]]:
        """The task instances, one for each epoch and shard."""
        query = {"task_id": task_id} if task_id else {}
        found: list[dict[str, Any]] = []
        while True:
            page = self.airflow.api("GET", f"{self.path}/taskInstances", offset=len(found), **query)
            found += page["task_instances"]
            if len(found) >= page["total_entries"]:
                return found

    def task(self, task_id: str, epoch: int | None = None) -> dict[str, Any] | None:
        """One task instance, if Airflow has created it yet."""
        epoch_of = lambda task: (task.get("loop_iteration") or {}).get("iteration")  # noqa: E731
        return next((task for task in self.tasks(task_id) if epoch_of(task) == epoch), None)

    def log(self, task_id: str = "*") -> list[dict[str, Any]]:
        """The lines of all attempts, epochs and shards of a task that ran on this machine, oldest first."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}"
        texts = [file.read_text() for file in folder.glob(f"task_id={task_id}/**/*.log")]
        lines = [json.loads(line) for text in texts for line in text.split("\n")[:-1]]
        return sorted(lines, key=lambda line: line["timestamp"])
