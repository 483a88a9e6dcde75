"""Grow a training corpus each night: take the new files, clean them, drop what was seen before, tokenize and pack.

Drop JSONL files with a `text` field, compressed or not, into the `incoming` folder. Needs `pip install tokenizers`.
"""

import unicodedata

import pendulum

from airflow_pipeplugin import Blob, Job, read_jsonl

SEQUENCE_LENGTH = 1024
FEWEST_WORDS = 5

job = Job("nightly_corpus", params={"incoming": "/data/incoming", "corpus": "/data/corpus"})


def clean(document):
    lines = unicodedata.normalize("NFC", document["text"]).splitlines()
    return {"text": "\n".join(" ".join(line.split()) for line in lines).strip()}


def is_long_enough(document):
    return len(document["text"].split()) >= FEWEST_WORDS


class Tokenize:
    """Built once in each worker."""

    def __init__(self, definition):
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(definition).compile()
        self.end_of_text = self.tokenizer.encode("<|endoftext|>").ids

    def __call__(self, document):
        return {"tokens": [*self.tokenizer.encode(document["text"]).ids, *self.end_of_text]}


@job.init.task
def tokenizer():
    """Fetched once for the run, so that every worker and every retry has the same one."""
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2").to_str()


job.init.add(
    "sequences",
    read_jsonl("{{ params.incoming }}", only_new=True)
    .map(clean)
    .filter(is_long_enough)
    .dedup("text", across_runs=True)
    .map(Tokenize, args={"definition": Blob("tokenizer")})
    .pack("tokens", SEQUENCE_LENGTH)
    .skip_errors(0.01)
    .write_parquet("{{ params.corpus }}"),
    workers=2,
)


@job.download.task
def summary(ctx, sequences):
    """`sequences` holds tonight's part of the corpus."""
    for rejected in sequences.rejected:
        ctx.log.warning("Left out %s", rejected)
    return {"tokens": len(sequences) * SEQUENCE_LENGTH, "rejected": len(sequences.rejected)}


dag = job.to_dag(schedule="@daily", start_date=pendulum.datetime(2026, 1, 1), catchup=False)
