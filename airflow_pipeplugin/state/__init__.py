"""Deltas, the codec, the journal and storage."""

from airflow_pipeplugin.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__)
