import logging

import pytest

from tests.support.jobs import Fuse


@pytest.fixture
def fuse():
    return Fuse()


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, logger="airflow_pipeplugin")
    return caplog
