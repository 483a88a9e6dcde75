"""`stored/` was written in format 1. Later releases must read it, so it is never written again."""

import random
import shutil
from collections import Counter, OrderedDict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from airflow_pipeplugin.state import Journal
from tests.support.equality import exact

STORED = Path(__file__).parent / "stored"


def expected_state():
    return {
        "list": [*range(70), 2**70],
        "set": {*range(1, 70), ("a", 1.5)},
        "array": np.arange(300, dtype="u2"),
        "counts": Counter(b=2, a=1),
        "others": (OrderedDict(x=b"\0"), datetime(2027, 1, 2, tzinfo=UTC), Path("a/b"), np.float32(0.5)),
        "table": pa.table({"a": [1, None]}),
        "generator": random.Random(1),
    }


def test_a_journal_of_the_first_format_is_resumed(tmp_path, caplog):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    journal = Journal(tmp_path)
    assert exact(journal.restore()) == exact(expected_state())
    assert (journal.generation, caplog.text) == (5, "")
