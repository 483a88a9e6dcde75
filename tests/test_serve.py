import sys

import pytest

from demo import serve
from demo.services import Airflow


def test_the_served_airflow_takes_the_users_connections_but_not_their_database(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", "sqlite:///shop.db")
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "sqlite:///production.db")
    monkeypatch.setattr(sys, "argv", ["serve", "--port", "0", "--home", str(tmp_path)])
    monkeypatch.setattr(serve.signal, "signal", lambda *_: None)
    monkeypatch.setattr(Airflow, "__enter__", lambda airflow: sys.exit(airflow.env))
    with pytest.raises(SystemExit) as started:
        serve.main()
    assert started.value.code["AIRFLOW_CONN_SHOP"] == "sqlite:///shop.db"
    assert "sqlite:///production.db" not in started.value.code.values()
