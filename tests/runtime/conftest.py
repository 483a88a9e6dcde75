import logging
import os

import pytest

from tests.support.jobs import Fuse


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Processes are killed here, but no power is cut."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def fuse():
    return Fuse()


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, logger="airflow_pipeplugin")
    return caplog
