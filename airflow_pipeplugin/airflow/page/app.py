"""The page's one route. It is rendered on the server, so it is also all that the page ever requests."""

import logging

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse

from airflow_pipeplugin.airflow.page import view
from airflow_pipeplugin.airflow.page.lookup import look_up
from airflow_pipeplugin.runtime.status import read_status

log = logging.getLogger(__name__)
app = FastAPI(openapi_url=None, redirect_slashes=False)


def may_read_logs(request: Request, user: GetUserDep) -> bool:
    try:
        requires_access_dag("GET", DagAccessEntity.TASK_LOGS)(request, user)
    except HTTPException:
        return False
    return True


@app.get("/{dag_id}/{run_id:path}", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])
def run_page(dag_id: str, run_id: str, private: bool = Depends(may_read_logs)) -> HTMLResponse:
    run = look_up(dag_id, run_id)
    if run is None:
        raise HTTPException(404, "There is no such DAG run.")
    jobs, problem = [], None
    try:
        jobs = [read_status(folder, private=private, over=run.over) for folder in run.folders()]
    except Exception as error:  # each kind of store has errors of its own
        log.exception("Could not read the workspace of %s", dag_id)
        problem = f"{type(error).__name__}: {error}" if private else "The API server's log has the cause."
    html = view.render(jobs, has_jobs=bool(run.workspaces), live=not run.over, private=private, problem=problem)
    return HTMLResponse(html.encode(errors="backslashreplace"), headers=view.HEADERS)
