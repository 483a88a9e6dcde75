import json

import pytest

from airflow_pipeplugin.state import log as log_module
from airflow_pipeplugin.state.errors import DamagedError, FormatError
from airflow_pipeplugin.state.log import Log
from airflow_pipeplugin.state.storage import Storage


def test_a_number_is_won_once_even_with_an_equal_record(folder_url):
    log = Log(Storage.at(folder_url))
    assert (log.numbers(), log.has(1)) == ([], False)
    assert [log.append(1, {"a": 1}), log.append(1, {"a": 1}), log.append(2, {"b": "é"})] == [True, False, True]
    assert (log.numbers(), log.read(1), log.read(2), log.has(2)) == ([1, 2], {"a": 1}, {"b": "é"}, True)


def test_a_lost_reply_does_not_lose_the_number(s3):
    fault = s3.inject("lost", method="PUT")
    assert Log(Storage.at(s3.url)).append(1, {})
    assert fault.fired == 1


def test_a_record_is_plain_json_and_other_files_are_ignored(tmp_path):
    log = Log(Storage.at(tmp_path))
    log.append(1, {"a": 1})
    (tmp_path / ".DS_Store").touch()
    assert json.loads((tmp_path / "000001.json").read_text())["record"] == {"a": 1}
    assert log.numbers() == [1]


@pytest.mark.parametrize("damage", [lambda text: text[:30], lambda text: text.replace('"a":1', '"a":2')])
def test_damage_is_detected(tmp_path, damage):
    log, file = Log(Storage.at(tmp_path)), tmp_path / "000001.json"
    log.append(1, {"a": 1})
    file.write_text(damage(file.read_text()))
    with pytest.raises(DamagedError, match=r"000001\.json is damaged"):
        log.read(1)


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    log = Log(Storage.at(tmp_path))
    with monkeypatch.context() as future:
        future.setattr(log_module, "FORMAT", 2)
        log.append(1, {})
    with pytest.raises(FormatError, match="format version 2"):
        log.read(1)
