"""A job that prepares a corpus, trains for three epochs and keeps the best model."""

from airflow_pipeplugin import Blob, History, Job, read_jsonl, read_parquet
from benchmarks.contenders.prepare import WORKERS, clean, keep
from benchmarks.contenders.training import BATCH, EPOCHS, MARKS, featurize, step

job = Job("ours", max_epochs=10, params={"source": ""})
job.init.add("corpus", read_jsonl(Blob("source")).filter(keep).map(clean).write_parquet(), workers=WORKERS)


@job.epoch.task(outputs=["weights", "loss"])
def train(ctx, corpus, weights=None):
    state = ctx.resume(weights=weights or [0.0] * len(MARKS), loss=0.0)
    for batch in ctx.feed(read_parquet(corpus).map(featurize).batch(BATCH), workers=WORKERS):
        state.weights, loss = step(state.weights, batch["x"], batch["y"])
        state.loss += loss
    return state.weights, state.loss


@job.stop_when
def enough(loss: History):
    return len(loss) >= EPOCHS


@job.download.task
def best(corpus, loss: History, weights: History):
    index = min(range(len(loss)), key=loss.__getitem__)
    return {"records": len(corpus), "losses": list(loss), "weights": weights[index]}


dag = job.to_dag()
