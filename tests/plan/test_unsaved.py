import runpy
import textwrap

import pytest

from airflow_pipeplugin import Job
from tests.support.steps import codes, errors, source_line

LOST = [
    "total = 0\nfor b in ctx.feed(data):\n    total += b  # lost",
    "total = 0\nfor b in ctx.feed(data):\n    total = 0.9 * total + b  # lost",
    "losses = []\nfor b in ctx.feed(data):\n    losses.append(b)  # lost",
    "for i, b in enumerate(ctx.feed(data)):  # lost\n    pass",
    "feed = ctx.feed(data)\nfor i, b in enumerate(tqdm(feed), 1):  # lost\n    pass",
    "feed = ctx.feed(data)\nn = 0\nfor b in tqdm(feed):\n    if b:\n        n += 1  # lost",
    "counts = Counter()\nfor b in ctx.feed(data):\n    counts[b] += 1  # lost",
    "counts = {}\nfor b in ctx.feed(data):\n    counts[b] = counts.get(b, 0) + 1  # lost",
    "found = {}\nfor b in ctx.feed(data):\n    found[b.id] = b  # lost\nreturn found",
    "seen = defaultdict(set)\nfor b in ctx.feed(data):\n    seen[b.label].add(b)  # lost",
    "counts = np.zeros(len(model))\nfor b in ctx.feed(data):\n    counts += b  # lost",
    "best = 9\nfor b in ctx.feed(data):\n    best = min(best, b)  # lost",
    "best = 9\nfor b in ctx.feed(data):\n    if b < best:\n        best = b  # lost\nreturn best",
    "hidden = None\nfor b in ctx.feed(data):\n    out, hidden = model(b, hidden)  # lost",
    "for b in ctx.feed(data):\n    weights -= b  # lost",
    "total = 0\nctx.keep(total=total)\nfor b in ctx.feed(data):\n    total += b  # lost",
    "loss = state.loss\nfor b in ctx.feed(data):\n    loss += b  # lost\nstate.loss = loss",
    "total = 0\nfor b in ctx.feed(data):\n    total += b  # lost\n    state.loss = total",
    "return [model(b) for b in ctx.feed(data)]  # lost",
    "return sum(model(b) for b in ctx.feed(data))  # lost",
    "feed, n = ctx.feed(data), 0\nwhile not feed.exhausted:\n    n += next(feed)  # lost",
    "for a in ctx.feed(data):\n    total = 0\n    for b in ctx.feed(data):\n        total += b  # lost",
    "run = 0\nfor b in ctx.feed(data):\n    run += b  # lost\n    if b:\n        run = 0",
    "top = 0\nfor b in ctx.feed(data):\n    if b > top:\n        top = b  # lost\n    state.loss += top",
    "loss = None\nfor b in ctx.feed(data):\n    loss = model(b)  # lost\nreturn state.model, loss",
    "loss = 0\nfor b in ctx.feed(data):\n    loss = model(b)  # lost\nstate.loss = loss",
]

SOUND = [
    "loss = 0\nfor b in ctx.feed(data):\n    loss = model(b)\nloss = evaluate(model)\nreturn loss",
    "for b in ctx.feed(data):\n    loss = model(b)\n    if loss > 9:\n        state.loss += loss",
    "out = state.model\nfor b in ctx.feed(data):\n    out = state.model = step(out, b)\nreturn out",
    "for b in ctx.feed(data):\n    state.loss += step(state.model, b)\n    state.log.append(b)",
    "losses = []\nctx.keep(losses=losses)\nfor b in ctx.feed(data):\n    losses.append(b)",
    "losses = []\nctx.keep(**{'all': losses})\nfor b in ctx.feed(data):\n    losses += [b]",
    "losses = []\nlogs = {'losses': losses}\nctx.keep(logs=logs)\nfor b in ctx.feed(data):\n    losses.append(b)",
    "log = state.log\nfor b in ctx.feed(data):\n    log.append(b)",
    "w = state.model['w']\nfor b in ctx.feed(data):\n    w -= 0.1 * b\n    model['b'] -= b\n    model -= b",
    "for b in ctx.feed(data):\n    loss = model(b)\n    loss += 1\n    loss = loss / 4\n    loss.backward()",
    "for b in ctx.feed(data):\n    if b:\n        loss = 1\n    else:\n        loss = 2\n    loss /= 2",
    "for x, y in ctx.feed(data):\n    x, y = x.to(gpu), f(y)\n    x = normalize(x)\n    x /= 255",
    "for b in ctx.feed(data):\n    b = {k: v.cuda() for k, v in b.items()}\n    b['x'] += 1\n    b.update(more)",
    "for b in ctx.feed(data):\n    rows = []\n    for row in b:\n        rows.append(row)",
    "rows = []\nfor b in ctx.feed(data):\n    rows.clear()\n    rows.extend(b)",
    "for b in ctx.feed(data):\n    for i, p in enumerate(model.params()):\n        p -= p.grad\n        p.data += 1",
    "bar, writer = tqdm(), Writer()\nfor b in ctx.feed(data):\n    bar.update(1)\n    writer.add(b)",
    "last = time()\nfor b in ctx.feed(data):\n    if time() - last > 9:\n        last = time()",
    "cache = {}\nfor b in ctx.feed(data):\n    if b not in cache:\n        cache[b] = slow(b)\n    use(cache[b])",
    "buffer = np.empty(8)\nfor b in ctx.feed(data):\n    buffer[:] = b\n    buffer *= 2",
    "logs = {}\nfor b in ctx.feed(data):\n    logs['loss'] = b\n    logs.update(rate=1)\nreturn logs",
    "loss = None\nfor b in ctx.feed(data):\n    loss = model(b)\n    if loss > 9:\n        break\nprint(loss)",
    "loss = state.loss\nfor b in ctx.feed(data):\n    loss += b\n    state.loss = loss",
    "for b in ctx.feed(data):\n    model = step(model, b)\n    state.model = model",
    "feed = ctx.feed(data)\nfor i, b in enumerate(feed, start=feed.index):\n    pass",
    "for b in ctx.feed(data):\n    SEEN.append(b)\n    CALLS['n'] += 1",
    "global calls\nfor b in ctx.feed(data):\n    calls += 1",
    "total = 0\nfor i, b in enumerate(data):\n    total += b\nfor b in ctx.feed(data):\n    pass\ntotal += 1",
    "scaled = (2 * b for b in ctx.feed(data))\nfor b in scaled:\n    state.loss += b",
    "state.log.extend(b for b in ctx.feed(data))",
    "first = next(iter(ctx.feed(data)))\nfor i, row in enumerate(first):\n    pass",
]


def job_with(body, tmp_path, first="state = ctx.resume(model=model, loss=0.0, log=[])"):
    source = "def train(ctx, model, weights, data):\n" + textwrap.indent(f"{first}\n{body}\n", "    ")
    (tmp_path / "train.py").write_text(f"if True:\n{textwrap.indent(source, '  ')}")
    job = Job("j", external="*")
    job.epoch.task(runpy.run_path(str(tmp_path / "train.py"))["train"])
    return job


@pytest.mark.parametrize("body", LOST)
def test_a_local_that_a_retry_would_reset_is_found_at_its_line(body, tmp_path):
    [finding] = errors(job_with(body, tmp_path))
    assert finding.code == "unsaved-state"
    assert source_line(finding).endswith("# lost")


@pytest.mark.parametrize("body", SOUND)
def test_a_correct_loop_raises_no_alarm(body, tmp_path):
    assert errors(job_with(body, tmp_path)) == []


def test_a_task_that_declares_no_state_may_build_up_locals(tmp_path):
    assert errors(job_with(LOST[0], tmp_path, first="")) == []


def test_a_function_without_source_is_passed_over():
    scope = {}
    exec("def train(ctx):\n ctx.resume()\n n = 0\n for b in ctx.feed([]): n += 1", scope)
    job = Job("j")
    job.epoch.task(scope["train"])
    assert codes(job) == []


def test_a_callable_object_is_looked_into():
    class Trainer:
        def __call__(self, ctx):
            ctx.keep()
            return list(ctx.feed([]))

    job = Job("j")
    job.epoch.task(Trainer())
    assert codes(job) == ["unsaved-state"]
