"""Airflow's connections. Outside a task they come from `AIRFLOW_CONN_` variables or a secrets backend."""

from typing import TYPE_CHECKING, cast

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


def connection(conn_id: str) -> Connection:
    try:
        return cast(Connection, Connection.get(conn_id))
    except AirflowNotFoundException:
        raise RuntimeError(
            f"There is no Airflow connection {conn_id!r}. "
            f"Add it to Airflow, or set the environment variable AIRFLOW_CONN_{conn_id.upper()}."
        ) from None


def filesystem(scheme: str, conn_id: str) -> AbstractFileSystem:
    from airflow.sdk.io import get_fs, has_fs

    # Providers take a misspelt id to mean the machine's own credentials and the default endpoint.
    connection(conn_id)
    if not has_fs(scheme):
        raise RuntimeError(
            f"No installed Airflow provider opens {scheme}:// URLs. For S3, install airflow-pipeplugin[s3]."
        )
    return get_fs(scheme, conn_id)
