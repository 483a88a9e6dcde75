"""The way from a task to its run's tab."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink, conf

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator

ROUTE = "pipeplugin"


class RunPageLink(BaseOperatorLink):
    name = "Job progress"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        base = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
        return f"{base}/dags/{ti_key.dag_id}/runs/{quote(ti_key.run_id, safe='')}/plugin/{ROUTE}"
