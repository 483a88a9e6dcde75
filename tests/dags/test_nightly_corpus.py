import gzip
import json
import runpy
from itertools import chain
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from airflow_pipeplugin import read_parquet

EXAMPLE = Path(__file__).parents[2] / "dags" / "nightly_corpus.py"
END_OF_TEXT = 50256


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def stories(numbers):
    return [f"Story {n}: at the café, {n % 7} cats met {n % 11} dogs and talked until it was dark." for n in numbers]


def deliver(path, texts, extra=b""):
    data = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode() + extra
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def packed(texts):
    gpt2 = Tokenizer.from_pretrained("openai-community/gpt2").compile()
    tokens = list(chain.from_iterable([*gpt2.encode(text).ids, END_OF_TEXT] for text in texts))
    return [tokens[start : start + 1024] for start in range(0, len(tokens) - 1023, 1024)]


def test_three_nights_of_which_one_fails_take_each_document_once(example, tmp_path):
    incoming, corpus = tmp_path / "incoming", tmp_path / "corpus"

    def night(name):
        params = {"incoming": str(incoming), "corpus": str(corpus)}
        return example["job"].run(workspace=tmp_path / "workspace", run_id=name, params=params)["summary"]

    def sequences():
        return [list(record["tokens"]) for record in read_parquet(corpus)]

    deliver(incoming / "1.jsonl", [*stories(range(200)), "too short"], extra=b"not JSON\n")
    monday = packed(stories(range(200)))
    assert night("monday") == {"tokens": 1024 * len(monday), "rejected": 1}
    assert sequences() == monday != []

    untidy_repeats = [text.replace(" ", "  ").replace("é", "e\u0301") for text in stories(range(100))]
    deliver(incoming / "2a.jsonl", untidy_repeats + stories(range(200, 300)))
    deliver(upload := incoming / "2b.jsonl.gz", stories(range(300, 400)))
    whole = upload.read_bytes()
    upload.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match=r"2b\.jsonl\.gz is cut short"):
        night("tuesday")
    assert sequences() == monday

    upload.write_bytes(whole)
    deliver(incoming / "3.jsonl", stories(range(350, 500)))
    wednesday = packed(stories(range(200, 500)))
    assert night("wednesday") == {"tokens": 1024 * len(wednesday), "rejected": 0}
    assert sequences() == monday + wednesday

    assert night("with nothing new") == {"tokens": 0, "rejected": 0}
    assert sequences() == monday + wednesday


def test_nights_never_overlap(example):
    assert example["dag"].max_active_runs == 1
