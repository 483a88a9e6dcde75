"""Jobs and loaders on a CUDA device. Each run has a fresh process, since much depends on when CUDA starts."""

import multiprocessing
import pickle
import signal

import pytest
import torch

from airflow_pipeplugin import Job, Loader, open_run
from tests.support.jobs import Fuse, kill_self, numbers, one_task

GPU = "cuda"
pytestmark = [pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU"), pytest.mark.timeout(400)]
fuse = Fuse()


@pytest.fixture
def afresh(tmp_path):
    def call(function, *arguments, exit_code=0):
        result = tmp_path / "result"
        process = multiprocessing.get_context("spawn").Process(target=keep_result, args=(result, function, arguments))
        process.start()
        process.join()
        assert process.exitcode == exit_code
        return None if exit_code else pickle.loads(result.read_bytes())

    return call


def keep_result(path, function, arguments):
    path.write_bytes(pickle.dumps(function(*arguments)))


def draw():
    return torch.rand(1, device=GPU).item()


class Pairs:
    def __len__(self):
        return 48

    def __getitem__(self, index):
        return torch.full((8,), index / 48) + torch.randn(8), index % 2


def training():
    job = Job("single", max_epochs=2, commit_every=0)

    @job.epoch.task(outputs=["result", "weights"])
    def train(ctx, weights=None):
        nn = torch.nn
        model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 2)).to(GPU)
        if weights:
            model.load_state_dict(weights)
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler(GPU, 8.0)
        ctx.resume(model=model)
        kept = ctx.keep(optimizer=optimizer, scaler=scaler, noise=torch.Generator(GPU).manual_seed(1), losses=[])
        for values, labels in ctx.feed(Loader(Pairs(), batch_size=8, shuffle=True, num_workers=2, pin_memory=True)):
            fuse(len(kept.losses))
            assert values.is_pinned()
            values = values.to(GPU, non_blocking=True) + torch.randn(8, device=GPU, generator=kept.noise)
            with torch.autocast(GPU):
                loss = nn.functional.cross_entropy(model(values), labels.to(GPU))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            kept.losses.append(loss.item())
        return kept.losses, model.state_dict()

    return job


def cuda_starts_in_the_loop():
    def task(ctx):
        state = ctx.resume(draws=[])
        for record in ctx.feed(numbers(12), workers=0):
            fuse(record["n"])
            state.draws.append(draw())
        return state.draws

    return one_task(task)


def cuda_starts_between_feeds():
    def task(ctx):
        state = ctx.resume(count=0, total=torch.zeros(12))
        for _ in ctx.feed(numbers(2), workers=0):
            state.count += 1
        state.total, scale = state.total.to(GPU), draw()
        for record in ctx.feed(numbers(12), workers=2):
            fuse(record["n"])
            state.total[record["n"]] = scale * draw()
        return state.total.tolist()

    return one_task(task)


def own_seed_and_loop():
    def task(ctx):
        torch.cuda.manual_seed(3)
        state = ctx.resume(draws=[])
        while len(state.draws) < 12:
            fuse(len(state.draws))
            state.draws.append(draw())
            ctx.checkpoint()
        return state.draws

    return one_task(task)


def a_map_draws_too():
    def task(ctx):
        state = ctx.resume(draws=[])
        for number, drawn in ctx.feed(numbers(12).map(lambda record: (record["n"], draw())), workers=0):
            fuse(number)
            state.draws.append(drawn + draw())
        return state.draws

    return one_task(task)


def run_job(make_job, workspace, *kill_at):
    fuse.arm(*kill_at, action=kill_self)
    return make_job().run(workspace, "run")["result"], fuse.seen


@pytest.mark.parametrize(
    "make_job", [training, cuda_starts_in_the_loop, cuda_starts_between_feeds, own_seed_and_loop, a_map_draws_too]
)
def test_a_killed_job_ends_as_an_undisturbed_one(tmp_path, afresh, make_job):
    expected, _ = afresh(run_job, make_job, tmp_path / "calm")
    assert len(set(expected)) == 12
    for point in 3, 9:
        afresh(run_job, make_job, tmp_path / "killed", point, exit_code=-signal.SIGKILL)
    assert afresh(run_job, make_job, tmp_path / "killed") == (expected, [9, 10, 11])
    assert not any(note.started_over for note in open_run(tmp_path / "killed", "single", "run").folder.attempts())


def peak_of_training(workspace, *kill_at):
    job = Job("single", max_epochs=2, commit_every=0)

    @job.epoch.task
    def result(ctx):
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, device=GPU) for _ in range(16)))
        kept = ctx.keep(model=model, optimizer=torch.optim.AdamW(model.parameters(), fused=True))
        for record in ctx.feed(numbers(3), workers=0):
            fuse((ctx.epoch, record["n"]))
            model(torch.ones(1024, device=GPU)).sum().backward()
            kept.optimizer.step()
            kept.optimizer.zero_grad()
        return torch.cuda.max_memory_allocated()

    fuse.arm(*kill_at, action=kill_self)
    run = job.run(workspace, "run")
    return run.history("result")[0], run["result"]


def test_a_later_epoch_or_attempt_fits_where_the_first_did(tmp_path, afresh):
    first, second = afresh(peak_of_training, tmp_path / "calm")
    afresh(peak_of_training, tmp_path / "killed", (2, 2), exit_code=-signal.SIGKILL)
    _, retried = afresh(peak_of_training, tmp_path / "killed")
    assert max(second, retried) < 1.05 * first


def mapped(workspace, workers):
    torch.manual_seed(workers)
    pipe = numbers(500).map(lambda _: {"draw": draw()}).write_jsonl()
    return [record["draw"] for record in pipe.run(workers=workers, workspace=workspace)]


def test_draws_in_a_pipe_do_not_depend_on_the_workers(tmp_path, afresh):
    expected = afresh(mapped, tmp_path / "none", 0)
    assert len(set(expected)) > 490
    assert afresh(mapped, tmp_path / "two", 2) == expected


class Draws:
    def __len__(self):
        return 12

    def __getitem__(self, _):
        return draw()


def loaded(workers, context, started):
    """The loader's draws, and the caller's after them."""
    torch.manual_seed(4)
    torch.cuda.manual_seed(5)
    if started:
        torch.cuda.init()
    loader = Loader(Draws(), batch_size=None, seed=1, num_workers=workers, multiprocessing_context=context)
    return list(loader), draw() == torch.rand(1, device=GPU, generator=torch.Generator(GPU).manual_seed(5)).item()


@pytest.mark.parametrize("how", [(0, None, False), (2, "fork", False), (2, "spawn", True)], ids=str)
def test_a_loader_has_draws_of_its_own_whatever_the_workers(afresh, how):
    expected, caller_is_undisturbed = afresh(loaded, 0, None, True)
    assert len(set(expected)) == 12
    assert caller_is_undisturbed
    assert afresh(loaded, *how) == (expected, True)


class Stream(torch.utils.data.IterableDataset):
    position = 0

    def __iter__(self):
        while self.position < 12:
            self.position += 1
            yield torch.rand(1).item()

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def streamed(workers):
    """Resumed in a worker that was forked too late to use CUDA, while the caller draws from it."""
    first, second = (Loader(Stream(), batch_size=None, seed=1, num_workers=count) for count in (0, workers))
    torch.manual_seed(2)
    head = [(value, draw()) for _, value in zip(range(5), first, strict=False)]
    second.load_state_dict(first.state_dict())
    return head + [(value, draw()) for value in second]


def test_a_state_made_beside_cuda_resumes_in_a_forked_worker(afresh):
    expected = afresh(streamed, 0)
    assert len({drawn for _, drawn in expected}) == 12
    assert afresh(streamed, 1) == expected
