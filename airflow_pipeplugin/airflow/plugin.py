"""The plugin that gives each DAG run a tab."""

from typing import TYPE_CHECKING

from airflow.plugins_manager import AirflowPlugin

from airflow_pipeplugin.airflow.page.link import ROUTE

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send


class _LazyApp:
    """Every task loads the plugins, and only the API server needs the page."""

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from airflow_pipeplugin.airflow.page.app import app

        await app(scope, receive, send)


class PipePlugin(AirflowPlugin):
    name = "pipeplugin"

    def __init__(self) -> None:
        self.fastapi_apps = [{"name": "Pipeplugin", "app": _LazyApp(), "url_prefix": f"/{ROUTE}"}]
        self.external_views = [
            {"name": "Job", "destination": "dag_run", "url_route": ROUTE, "href": ROUTE + "/{DAG_ID}/{RUN_ID}"}
        ]
