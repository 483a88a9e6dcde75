"""Deltas, the codec, the journal and storage."""

from airflow_pipeplugin.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "delta": "IncrementalState IncrementalWorkerState",
        "errors": "FencedError",
        "flat": "flatten unflatten",
        "journal": "Journal",
    },
)
