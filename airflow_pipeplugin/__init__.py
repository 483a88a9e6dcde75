"""Training-data jobs for Apache Airflow that are checked before they run and resume exactly after any crash."""

from importlib import import_module

from airflow_pipeplugin.lazy import lazy_exports
from airflow_pipeplugin.state import connections

connections.provider = lambda: import_module("airflow_pipeplugin.airflow.connections")

__all__, __getattr__, __dir__ = lazy_exports(__name__)
