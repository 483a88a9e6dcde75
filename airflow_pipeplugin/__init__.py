"""Training-data jobs for Apache Airflow that are checked before they run and resume exactly after any crash."""

from importlib import import_module

from airflow_pipeplugin.lazy import lazy_exports
from airflow_pipeplugin.state import connections

connections.provider = lambda: import_module("airflow_pipeplugin.airflow.connections")

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "airflow.operators": "AnalyzeJobOperator DataWorkerOperator JobTaskOperator",
        "airflow.task_group": "JobTaskGroup",
        "data.dataset": "Dataset",
        "data.loader.loader": "Loader",
        "data.pipe": "Pipe",
        "data.reading": "from_chunks from_dataset from_items mix read_csv read_files read_jsonl read_parquet read_text",
        "data.references": "Blob Conn",
        "job": "Job analyze to_string",
        "plan.findings": "Finding InvalidJobError",
        "plan.model": "History Node",
        "runtime.run": "Run open_run",
        "workers.info": "get_worker_info",
    },
)
