# The public names. Type checkers read this list, and so does `lazy_exports`, which loads each on first use.

from airflow_pipeplugin.state.errors import FencedError as FencedError
from airflow_pipeplugin.state.flat import flatten as flatten
from airflow_pipeplugin.state.flat import unflatten as unflatten
from airflow_pipeplugin.state.incremental import IncrementalState as IncrementalState
from airflow_pipeplugin.state.incremental import IncrementalWorkerState as IncrementalWorkerState
from airflow_pipeplugin.state.journal import Journal as Journal
