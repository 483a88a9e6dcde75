"""Python's own web server, like many small ones, answers a request for a range with the whole file."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from airflow_pipeplugin import read_text
from airflow_pipeplugin.data.sources import file
from airflow_pipeplugin.state.errors import StorageError
from tests.data.sources.helpers import records, write


@pytest.fixture
def url(tmp_path):
    write(tmp_path / "a.txt", "one\ntwo\nthree\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/a.txt"
        server.shutdown()


def test_a_small_file_is_read_from_a_server_without_ranges(url):
    assert records(read_text(url)) == [{"text": "one"}, {"text": "two"}, {"text": "three"}]


def test_a_large_file_is_refused_rather_than_fetched_for_each_chunk(url, monkeypatch):
    monkeypatch.setattr(file, "READ_AHEAD", 4)
    with pytest.raises(StorageError, match="a store that serves ranges"):
        records(read_text(url))
