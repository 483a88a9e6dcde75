"""The plugin, which gives each DAG run a tab and spares DAG files and tasks our imports."""

from importlib import import_module
from typing import TYPE_CHECKING

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from airflow_pipeplugin.airflow.page.link import ROUTE

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

# All that parses a DAG file or runs a task, short of numpy and pyarrow, whose threads do not belong in a scheduler.
PRELOADED = (
    *("airflow.dag", "airflow.task_group", "data.reading"),
    *("airflow.attempt", "runtime.step_work", "data.engine.streams", "data.sinks.publish", "state.local"),
)


class _LazyApp:
    """Every task loads the plugins, and only the API server needs the page."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from airflow_pipeplugin.airflow.page.app import app

        await app(scope, receive, send)


class Preloader:
    """Airflow's services fork for each DAG file and task, so what they import once is free from then on."""

    @hookimpl
    def on_starting(self, component: object) -> None:
        if hasattr(type(component), "job_type"):  # a service, which is only half built yet, and not a task
            from multiprocessing import forkserver

            modules = [import_module(f"airflow_pipeplugin.{name}").__name__ for name in PRELOADED]
            # LocalExecutor's workers come from Python's fork server, whose list has no public getter.
            others = getattr(forkserver._forkserver, "_preload_modules", None)
            if others is not None:
                forkserver.set_forkserver_preload([*others, *modules])


class PipePlugin(AirflowPlugin):
    name = "pipeplugin"

    def __init__(self) -> None:
        self.listeners = [Preloader()]
        self.fastapi_apps = [{"name": "Pipeplugin", "app": _LazyApp(), "url_prefix": f"/{ROUTE}"}]
        self.external_views = [
            {"name": "Job", "destination": "dag_run", "url_route": ROUTE, "href": ROUTE + "/{DAG_ID}/{RUN_ID}"}
        ]
