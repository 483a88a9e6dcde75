"""Learn Python's grammar from its standard library: given a few tokens, guess the kind of the next one."""

import ast
import io
import keyword
import shutil
import sysconfig
import tempfile
import token
import tokenize
from pathlib import Path

import numpy as np

from airflow_pipeplugin import History, Job, read_files, read_parquet

SYMBOLS = [*keyword.kwlist, "self", *token.tok_name.values()]
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS)}
CONTEXT = 8  # how many tokens the model looks back

# These tasks take seconds, so they commit far more often than the default of every five.
job = Job("stdlib_model", max_epochs=8, seed=7, params={"rate": 8.0}, commit_every=0.1)


def functions(file):
    """One record for each function in a file, in a standard layout so that copies are equal."""
    for node in ast.walk(ast.parse(file["data"])):
        if isinstance(node, ast.FunctionDef):
            yield {"name": node.name, "text": ast.unparse(node)}


def add_tokens(function):
    words = tokenize.generate_tokens(io.StringIO(function["text"]).readline)
    tokens = [NUMBERS.get(word.string, NUMBERS[token.tok_name[word.exact_type]]) for word in words]
    return {**function, "tokens": tokens}


def batches(corpus, part):
    parts = read_parquet(corpus).split("text", train=0.9, test=0.1)
    return parts[part].shuffle().pack("tokens", 64).batch(16)


def predict(model, batch):
    """What each guess saw, the chances that it gave to all symbols, and the right answers."""
    windows = np.lib.stride_tricks.sliding_window_view(batch["tokens"], CONTEXT + 1, axis=1).reshape(-1, CONTEXT + 1)
    seen, answers = windows[:, :-1].T, windows[:, -1]
    odds = np.exp(sum(weights[tokens] for weights, tokens in zip(model, seen, strict=True)))
    return seen, odds / odds.sum(axis=1, keepdims=True), answers


job.init.add(
    "corpus",
    read_files(f"{sysconfig.get_path('stdlib')}/*.py")
    .flat_map(functions)
    .dedup("text")
    .map(add_tokens)
    .write_parquet(),
    workers=2,
)


@job.init.task
def model():
    return np.zeros((CONTEXT, len(SYMBOLS), len(SYMBOLS)))


@job.init.task
def scratch():
    """A folder for watching the run from outside."""
    return Path(tempfile.mkdtemp(prefix="stdlib_model-"))


@job.epoch.task(outputs=["model"])
def train(ctx, corpus, model, rate):
    state = ctx.resume(model=model)  # on a retry: the model of the last commit, and the feed goes on from there
    for batch in ctx.feed(batches(corpus, "train"), workers=1):
        seen, errors, answers = predict(state.model, batch)
        errors[np.arange(len(answers)), answers] -= 1
        for weights, tokens in zip(state.model, seen, strict=True):
            np.subtract.at(weights, tokens, errors * (rate / len(answers)))
    return state.model


@job.epoch.task
def loss(ctx, corpus, model, scratch):
    """The mean surprise at functions that the model was not trained on."""
    surprises = []
    for batch in batches(corpus, "test"):
        _, chances, answers = predict(model, batch)
        surprises.extend(-np.log(chances[np.arange(len(answers)), answers]))
    np.save(scratch / "latest_model.npy", model)
    ctx.log.info("Loss after epoch %d: %.4f", ctx.epoch, np.mean(surprises))
    return float(np.mean(surprises))


@job.stop_when
def no_longer_improving(loss: History):
    return len(loss) > 1 and loss[-1] > 0.98 * loss[-2]


@job.download.task(outputs=["best_epoch", "best_model"])
def best(loss: History, model: History):
    index = min(range(len(loss)), key=loss.__getitem__)
    return index + 1, model[index]


@job.download.task
def report(ctx, corpus, loss: History, best_epoch):
    folder = ctx.folder()
    (folder / "report.txt").write_text(
        f"{len(corpus):,} distinct functions\n"
        f"loss by epoch: {' '.join(f'{value:.3f}' for value in loss)}\n"
        f"best epoch: {best_epoch}\n"
    )
    return folder


@job.exit.task(always=True)
def tidy(scratch=None) -> None:
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


dag = job.to_dag(description="Learns Python's grammar from its standard library", tags=["pipeplugin"])
