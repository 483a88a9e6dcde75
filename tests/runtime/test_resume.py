"""A retry runs the function from the top, and ends where an undisturbed run does."""

import gzip
import logging
import random
import sys
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from airflow_pipeplugin import Job, Loader, read_text
from airflow_pipeplugin.steps import Loop, Op, Parallel, Serial
from airflow_pipeplugin.testing import assert_resumable
from tests.support.jobs import Boom, numbers, one_task, run_until_done


def feed(ctx, count, **options):
    return ctx.feed(numbers(count), workers=0, **options)


def randomness_everywhere(ctx):
    before = random.random()
    state = ctx.resume(drawn=[])
    for _ in feed(ctx, 3):
        state.drawn.append(before + random.random() + np.random.rand())
    between = random.random() + np.random.rand()
    for _ in feed(ctx, 3):
        state.drawn.append(between + random.random())
    return state.drawn, random.random(), np.random.rand()


def code_between_feeds(ctx):
    state = ctx.resume(total=1, counts=Counter())
    state.total *= 3
    for record in feed(ctx, 3):
        state.total += record["n"]
        state.counts[record["n"] % 2] += 1
    mean = state.total / 3
    state.total *= 2
    state.counts = state.counts.most_common()
    for record in feed(ctx, 3):
        state.total += record["n"] - mean
    return state.total, state.counts


def nested_feeds(ctx):
    state = ctx.resume(pairs=[])
    for outer in feed(ctx, 3):
        noise = random.random()
        state.pairs.append("begin")
        inner_state = ctx.resume(total=0)
        for inner in feed(ctx, 2):
            inner_state.total += noise
            state.pairs.append((outer["n"], inner["n"], random.random()))
        state.pairs.append(inner_state.total)
    return state.pairs


def evaluation_every_few_steps(ctx):
    state = ctx.resume(step=0, scores=[])
    for _ in feed(ctx, 6):
        state.step += 1
        if state.step % 3 == 0:
            for record in ctx.feed(numbers(3).shuffle(), workers=0):
                state.scores.append((state.step, record["n"]))
    return state.scores


def break_and_go_on(ctx):
    state = ctx.resume(seen=[])
    first = feed(ctx, 10)
    for record in first:
        state.seen.append(record["n"])
        if record["n"] == 2:
            break
    ended = first.exhausted, first.index
    for record in feed(ctx, 5, batches=4):
        state.seen.append(record["n"])
        if len(state.seen) == 5:
            break
    return state.seen, ended


def zipped_feeds(ctx):
    state = ctx.resume(pairs=[])
    for left, right in zip(feed(ctx, 4), ctx.feed(numbers(9).shuffle(), workers=0), strict=False):
        state.pairs.append((left["n"], right["n"]))
        ctx.checkpoint()
    for record in feed(ctx, 2):
        state.pairs.append(record["n"])
    return state.pairs


def feeds_in_a_loop_with_checkpoints(ctx):
    state = ctx.resume(total=1)
    for _ in range(3):
        for record in feed(ctx, 2):
            state.total += record["n"] + random.random()
        state.total *= 2
        ctx.checkpoint()
    return state.total


def own_loop_with_checkpoints(ctx):
    state = ctx.resume(step=0, total=1)
    state.total *= 2
    ctx.checkpoint()
    for step in range(state.step, 4):
        state.total += step + random.random()
        state.step = step + 1
        ctx.checkpoint()
    state.total *= 3
    ctx.checkpoint()
    for record in feed(ctx, 2):
        state.total += record["n"]
    return state.total


def guarded_stages(ctx):
    state = ctx.resume(stage=0, total=0)
    if state.stage == 0:
        state.total, state.stage = state.total + 10, 1
        ctx.checkpoint()
    if state.stage == 1:
        for record in feed(ctx, 3):
            state.total += record["n"]
        state.stage = 2
    for record in feed(ctx, 3):
        state.total *= record["n"] + 2
    return state.total


def no_state_but_batches(ctx):
    return [record["n"] for record in ctx.feed(numbers(5).shuffle(), workers=0, batches=3)]


def a_feed_before_any_state(ctx):
    largest = max(record["n"] for record in feed(ctx, 4))
    state = ctx.resume(total=0)
    for record in feed(ctx, 3):
        state.total += largest * record["n"]
    return state.total


def objects_changed_in_place(ctx):
    model, generator, seen = {"weights": np.zeros(2)}, np.random.default_rng(1), set()
    weights = model["weights"]
    ctx.resume(model=model, generator=generator, seen=seen)
    for record in feed(ctx, 4):
        weights += generator.random(2)
        seen.add(record["n"])
    return weights, model, seen


def names_that_share_an_object_and_part(ctx):
    start = np.ones(2)
    state = ctx.resume(model=start, best=start)
    for record in feed(ctx, 4):
        state.model = state.model + 1
        if record["n"] == 1:
            state.best = state.model.copy()
    return state.model - start, state.best


def kept_values(ctx):
    kept = ctx.keep(steps=0, seen=[])
    for record in feed(ctx, 5, batches=2):
        kept.steps += 1
        kept.seen.append(record["n"])
    return kept.steps, kept.seen


def files_written_in_the_loop(ctx):
    folder = ctx.folder()
    ctx.resume()
    (folder / "log.txt").write_text("start ")
    for record in feed(ctx, 3):
        (folder / f"{record['n']}.txt").write_text(str(random.random()))
        with open(folder / "log.txt", "a") as file:
            file.write(str(record["n"]))
    return folder


def a_file_held_open(ctx):
    folder = ctx.folder()
    ctx.resume()
    with open(folder / "log.txt", "w") as file:
        for record in feed(ctx, 4):
            file.write(str(record["n"]))
    return folder / "log.txt"


def a_compressed_file_held_open(ctx):
    folder = ctx.folder()
    ctx.resume()
    with gzip.open(folder / "log.gz", "wt") as file:
        for record in feed(ctx, 4):
            file.write(str(record["n"]))
    with gzip.open(folder / "log.gz", "rt") as file:
        return file.read()


def a_folder_that_is_set_up_and_read_between_feeds(ctx):
    folder = ctx.folder()
    (folder / "parts").mkdir()
    logger, sizes = logging.Logger("file"), []
    logger.addHandler(handler := logging.FileHandler(folder / "log.txt"))
    ctx.resume()
    for turn in range(2):
        for record in feed(ctx, 2):
            (folder / "parts" / f"{turn}-{record['n']}").write_text("part")
            logger.warning(record)
        sizes.append(len(list((folder / "parts").iterdir())))
    handler.close()
    return folder, sizes


def locals_made_from_a_large_model(ctx):
    model, scores = np.zeros(140_000), []
    ctx.resume(model=model)
    for _ in range(2):
        for _ in feed(ctx, 2):
            model += 1
        teacher = model[0]
        for _ in feed(ctx, 2):
            before = model[0]
            for _ in feed(ctx, 2):
                model += before + teacher
        scores.append(model[0])
    return scores


def code_ahead_of_an_own_loop(ctx):
    state = ctx.resume(step=0, rate=1.0, seen=[])
    state.rate /= 2
    order = np.random.permutation(4)
    while state.step < 4:
        state.seen.append((order[state.step], state.rate, random.random()))
        state.step += 1
        ctx.checkpoint()
    return state.seen


def own_loops_that_share_a_counter(ctx):
    def train(state, steps):
        state.step = 0
        for n in np.random.permutation(steps)[state.step :]:
            state.total += n + random.random()
            state.step += 1
            ctx.checkpoint()

    state = ctx.resume(step=0, total=0)
    for record in feed(ctx, 2):
        state.total += record["n"]
    mean = state.total / 2
    train(state, 3)
    train(state, 3)
    return state.total, mean


def a_draw_ahead_of_a_checkpoint(ctx):
    state = ctx.resume(total=0)
    for turn in range(3):
        noise = random.random()
        state.total += noise
        if turn:
            ctx.checkpoint()
        for record in feed(ctx, 2):
            state.total += record["n"] * noise
    noise = random.random()
    ctx.checkpoint()
    state.total += noise
    return state.total


def a_loop_around_a_feed_that_starts_at_a_saved_turn(ctx):
    state = ctx.resume(turn=0, total=0)
    for turn in range(state.turn, 3):
        for record in feed(ctx, 2):
            state.total += record["n"] * turn + random.random()
        state.turn += 1
        ctx.checkpoint()
    return state.total


def an_own_loop_that_stops_early(ctx):
    state = ctx.resume(step=0, total=0)
    while True:
        state.total += random.random()
        state.step += 1
        ctx.checkpoint()
        if state.step >= 3:
            break
    return state.total


def evaluate(ctx, scale):
    total, seen = 0, []
    for record in feed(ctx, 2):
        total += (record["n"] + 1) * scale
    for record in feed(ctx, 2):
        seen.append(record["n"])
    return total, seen


def feeds_that_build_up_locals(ctx):
    state = ctx.resume(total=0)
    for record in feed(ctx, 2):
        state.total += record["n"]
    found = evaluate(ctx, state.total), sum(1 for _ in feed(ctx, 2)), [r for r in feed(ctx, 2)], list(feed(ctx, 2))  # noqa: C416
    for record in feed(ctx, 2):
        state.total += record["n"]
    return state.total, found


def feeds_in_comprehensions(ctx):
    state = ctx.resume(total=0)
    for record in feed(ctx, 2):
        state.total += record["n"]
    return (
        [n for record in feed(ctx, 3) if record["n"] for n in range(record["n"])],
        {(turn, record["n"]): turn for turn in range(2) for record in feed(ctx, 2)},
        tuple(record["n"] for record in feed(ctx, 2)),
        all(record["n"] for record in feed(ctx, 2)),
    )


def unless_third(n):
    if n % 3 == 0:
        raise ValueError(n)
    return n


def count_failures(ctx):
    failures = 0
    for record in feed(ctx, 4):
        try:
            unless_third(record["n"])
        except ValueError:
            failures += 1
    return failures


def a_local_built_up_in_a_handler(ctx):
    ctx.resume()
    return count_failures(ctx)


def next_in_a_comprehension(ctx):
    state, batches = ctx.resume(count=3), iter(feed(ctx, 5))
    return [next(batches)["n"] for _ in range(state.count)]


def a_checkpoint_in_a_handler(ctx):
    state = ctx.resume(step=0, total=0)
    for step in range(state.step, 5):
        state.step = step + 1
        try:
            state.total += random.random() * unless_third(step)
        except ValueError:
            ctx.checkpoint()
    return state.total


def an_own_loop_that_only_a_handler_leads_to(ctx):
    state = ctx.resume(step=0, total=0)
    try:
        return unless_third(0)
    except ValueError:
        state.total += 0
    for step in range(state.step, 3):
        state.total, state.step = state.total + random.random(), step + 1
        ctx.checkpoint()
    return state.total


def an_own_loop_that_a_handler_ends(ctx):
    state = ctx.resume(step=0, total=0)
    for step in range(state.step, 9):
        state.total, state.step = state.total + random.random(), step + 1
        ctx.checkpoint()
        try:
            unless_third(state.step)
        except ValueError:
            break
    return state.total


def drawing_steps(ctx):
    state = ctx.resume(step=0)

    def draw(step):
        state.step = step + 1
        ctx.checkpoint()
        return random.random()

    return state, draw


def checkpoints_in_comprehensions(ctx):
    state, draw = drawing_steps(ctx)
    return [draw(step) for step in range(state.step, 3)], sum(draw(step) for step in range(state.step, 6))


def checkpoints_in_what_built_ins_call(ctx):
    state, draw = drawing_steps(ctx)
    listed, later = list(map(draw, range(state.step, 2))), map(draw, range(state.step, 4))
    listed.extend(later)
    return listed, [*map(draw, range(state.step, 6))]


def feeds_that_something_else_counts(ctx):
    state = ctx.resume(seen=[])
    for record in islice(feed(ctx, 5), 2):
        state.seen.append(record["n"])
    for step, record in zip(range(2), feed(ctx, 5), strict=False):
        state.seen.append((step, record["n"]))
    batches = iter(feed(ctx, 5))
    for _ in range(2):
        state.seen.append(next(batches)["n"])
    return state.seen


def a_loader(ctx):
    state = ctx.resume(seen=[])
    for batch in ctx.feed(Loader(list(range(10)), batch_size=2, shuffle=True), batches=3):
        state.seen.append(batch.tolist())
    return state.seen


SHAPES = [
    randomness_everywhere,
    code_between_feeds,
    nested_feeds,
    evaluation_every_few_steps,
    break_and_go_on,
    zipped_feeds,
    feeds_in_a_loop_with_checkpoints,
    own_loop_with_checkpoints,
    guarded_stages,
    no_state_but_batches,
    a_feed_before_any_state,
    objects_changed_in_place,
    names_that_share_an_object_and_part,
    kept_values,
    files_written_in_the_loop,
    a_file_held_open,
    a_compressed_file_held_open,
    a_folder_that_is_set_up_and_read_between_feeds,
    locals_made_from_a_large_model,
    code_ahead_of_an_own_loop,
    own_loops_that_share_a_counter,
    a_draw_ahead_of_a_checkpoint,
    a_loop_around_a_feed_that_starts_at_a_saved_turn,
    an_own_loop_that_stops_early,
    feeds_that_build_up_locals,
    feeds_in_comprehensions,
    a_local_built_up_in_a_handler,
    next_in_a_comprehension,
    a_checkpoint_in_a_handler,
    an_own_loop_that_only_a_handler_leads_to,
    an_own_loop_that_a_handler_ends,
    checkpoints_in_comprehensions,
    checkpoints_in_what_built_ins_call,
    feeds_that_something_else_counts,
    a_loader,
]
ACROSS_EPOCHS = {break_and_go_on: 2, no_state_but_batches: 3, kept_values: 3, a_loader: 3}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_interruption_anywhere_changes_nothing(shape):
    assert_resumable(one_task(shape, max_epochs=ACROSS_EPOCHS.get(shape)), points=16)


def test_values_that_are_kept_one_by_one_are_each_restored_in_place(tmp_path):
    def task(ctx):
        first, second = [], []
        kept = ctx.keep(first=first)
        ctx.keep(second=second)
        first.append(ctx.epoch)
        second.append(-ctx.epoch)
        kept.assigned = getattr(kept, "assigned", 0) + 1
        return first, second, kept.assigned

    assert one_task(task, max_epochs=3).run(tmp_path)["result"] == ([1, 2, 3], [-1, -2, -3], 3)


def test_a_retry_redoes_only_the_batch_that_failed(tmp_path, fuse, log):
    def task(ctx):
        state = ctx.resume(total=0)
        for record in feed(ctx, 10):
            state.total += record["n"]
            fuse(record["n"])
        return state.total, ctx.attempt

    fuse.arm(3, 4, 9)
    assert run_until_done(one_task(task), tmp_path)["result"] == (45, 4)
    assert fuse.seen == list(range(10))
    assert "epoch.result (epoch 1): resuming from the last commit, at 3 records (30%)" in log.text


def test_finished_feeds_yield_nothing_and_inner_feeds_resume(tmp_path, fuse):
    def task(ctx):
        ctx.resume()
        for record in feed(ctx, 2):
            fuse(record["n"])
        for outer in feed(ctx, 2):
            for inner in feed(ctx, 3):
                fuse((outer["n"], inner["n"]))

    fuse.arm((1, 1))
    run_until_done(one_task(task), tmp_path)
    assert fuse.seen == [0, 1, (0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def test_a_task_that_declares_no_state_starts_its_feeds_again(tmp_path, fuse):
    def task(ctx):
        for record in feed(ctx, 4):
            fuse(record["n"])
            ctx.checkpoint()

    fuse.arm(2)
    run_until_done(one_task(task), tmp_path)
    assert fuse.seen == [0, 1, 0, 1, 2, 3]


def test_a_checkpoint_counts_the_current_batch_as_consumed(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(total=0)
        batches = feed(ctx, 6)
        for record in batches:
            state.total += record["n"]
            fuse(batches.index)
            if record["n"] == 2:
                ctx.checkpoint()
        return state.total

    fuse.arm(5)
    assert run_until_done(one_task(task, commit_every=3600), tmp_path)["result"] == 15
    assert fuse.seen == [1, 2, 3, 4, 4, 5, 6]


def test_a_checkpoint_on_the_way_out_of_a_failed_batch_commits_nothing(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(total=0)
        try:
            for record in feed(ctx, 5):
                state.total += record["n"]
                fuse(record["n"])
        finally:
            ctx.checkpoint()
        return state.total

    fuse.arm(2)
    assert run_until_done(one_task(task), tmp_path)["result"] == 10


def test_a_checkpoint_in_an_inner_feed_is_found_again_from_far_back(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(step=0, seen=[])
        for _ in feed(ctx, 6):
            state.step += 1
            if state.step % 3 == 0:
                for record in feed(ctx, 3):
                    state.seen.append((state.step, record["n"], random.random()))
                    fuse((state.step, record["n"]))
                    ctx.checkpoint()
        return state.seen

    job = one_task(task, commit_every=3600)
    expected, calls = job.run(tmp_path)["result"], fuse.seen
    fuse.arm((3, 1), (6, 2))
    assert run_until_done(job, tmp_path)["result"] == expected
    assert fuse.seen == calls


def a_turn_counted_in_a_local(ctx, fuse):
    state = ctx.resume(turn=0, total=0)
    turn = state.turn
    while turn < 3:
        state.turn = turn
        for record in feed(ctx, 2):
            state.total += record["n"] + turn
            fuse((turn, record["n"]))
        turn += 1
    return state.total


def a_draw_after_skipped_turns(ctx, fuse):
    state = ctx.resume(turn=0, total=0)
    for turn in range(state.turn, 3):
        noise = random.random()
        for record in feed(ctx, 2):
            state.total += noise
            fuse((turn, record["n"]))
        state.turn += 1
    return state.total


def an_own_loop_with_no_saved_position(ctx, fuse):
    state = ctx.resume(total=0)
    for turn in (0.0, 1.0, 2.0):
        fuse((turn, 1))
        state.total += 1
        ctx.checkpoint()
    return state.total


def a_checkpoint_ahead_of_the_position(ctx, fuse):
    state = ctx.resume(turn=0, total=0.0)
    while state.turn < 3:
        state.total += 1
        ctx.checkpoint()
        fuse((state.turn, 1))
        state.turn += 1
    return state.total


def a_draw_between_own_loops(ctx, fuse):
    state = ctx.resume(warm=False, turn=0, total=0)
    if not state.warm:
        state.total, state.warm = random.random(), True
        ctx.checkpoint()
    noise = random.random()
    while state.turn < 3:
        fuse((state.turn, 1))
        state.total, state.turn = state.total + noise, state.turn + 1
        ctx.checkpoint()
    return state.total


def a_local_left_by_a_finished_feed(ctx, fuse):
    ctx.resume()
    for record in feed(ctx, 2):
        last = record["n"]
    for record in feed(ctx, 3):
        fuse((record["n"], 1))
    return last


def an_archive_open_at_the_end_of_a_feed(ctx, fuse):
    folder, state = ctx.folder(), ctx.resume(total=0)
    with gzip.open(folder / "log.gz", "wt") as file:
        for record in feed(ctx, 2):
            file.write(str(record))
    for record in feed(ctx, 3):
        fuse((record["n"], 1))
        state.total += (folder / "log.gz").stat().st_size
    return state.total


@pytest.mark.parametrize("turn", [1, 2])
@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        (a_turn_counted_in_a_local, "the retry took another path"),
        (a_draw_after_skipped_turns, "the retry took another path"),
        (a_draw_between_own_loops, "the retry took another path"),
        (a_local_left_by_a_finished_feed, "the retry skipped the code that sets a local"),
        (an_own_loop_with_no_saved_position, "the retry repeated a turn"),
        (a_checkpoint_ahead_of_the_position, "the retry repeated a turn"),
        (an_archive_open_at_the_end_of_a_feed, "a feed ended while a file in ctx.folder() was open"),
    ],
)
def test_a_retry_that_cannot_be_exact_starts_over(tmp_path, fuse, log, shape, reason, turn):
    job = one_task(lambda ctx: shape(ctx, fuse))
    expected = job.run(tmp_path)["result"]
    fuse.arm((turn, 1))
    assert run_until_done(job, tmp_path)["result"] == expected
    assert f"starting over, because {reason}" in log.text


def test_an_own_loop_redoes_nothing_and_leaves_no_tracing_behind(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(step=0)
        fuse("top")
        for step in range(state.step, 4):
            assert sys.gettrace() is tracer
            fuse(step)
            state.step += 1
            ctx.checkpoint()

    tracer = sys.gettrace()
    fuse.arm(1, 3)
    with pytest.raises(Boom):
        one_task(task).run(tmp_path, "run")
    fuse.arm("top", 3)
    run_until_done(one_task(task), tmp_path)
    assert fuse.seen == ["top", 1, 2, "top", 3]
    assert sys.gettrace() is tracer


def test_a_feed_that_is_read_with_next_resumes(tmp_path, fuse):
    def task(ctx):
        state, batches = ctx.resume(step=0), iter(feed(ctx, 9))
        for step in range(state.step, 4):
            fuse(next(batches)["n"])
            state.step = step + 1

    fuse.arm(2)
    run_until_done(one_task(task), tmp_path)
    assert fuse.seen == [0, 1, 2, 3]


def test_a_feed_whose_loop_holds_comprehensions_resumes(tmp_path, fuse):
    def add_up(ctx, state):
        n = 1
        for record in feed(ctx, 4):
            fuse(record["n"])
            state.total += sum([n * m for n in range(3) for m in {n: n for n in range(2)}])
        return [n for n in (state.total, n) if n]

    def task(ctx):
        return add_up(ctx, ctx.resume(total=0))

    fuse.arm(2)
    assert run_until_done(one_task(task), tmp_path)["result"] == [12, 1]
    assert fuse.seen == [0, 1, 2, 3]


def test_draws_that_only_the_retry_makes_are_undone(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(total=0)
        if ctx.attempt > 1:
            random.seed()
        for record in feed(ctx, 3):
            fuse(record["n"])
            state.total += random.random()
        return state.total

    expected = one_task(task).run(tmp_path)["result"]
    fuse.arm(2)
    assert run_until_done(one_task(task), tmp_path)["result"] == expected
    assert fuse.seen == [0, 1, 2]


def test_a_text_file_that_stays_open_is_committed(tmp_path, fuse):
    def task(ctx):
        folder = ctx.folder()
        ctx.resume()
        with open(folder / "out.csv", "w", encoding="utf-8-sig") as file:
            file.write("n\n")
            for record in feed(ctx, 4):
                file.write(f"{record['n']}\n")
                fuse(record["n"])
        return folder / "out.csv"

    fuse.arm(1, 3)
    assert run_until_done(one_task(task), tmp_path)["result"].read_bytes() == "n\n0\n1\n2\n3\n".encode("utf-8-sig")
    assert fuse.seen == [0, 1, 2, 3]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"?")])
def test_a_damaged_snapshot_makes_the_task_start_over(tmp_path, fuse, log, damage):
    def task(ctx):
        state = ctx.resume(model=np.zeros(140_000))
        for turn in range(2):
            for _ in feed(ctx, 2):
                fuse(turn)
                state.model += 1
        return state.model[0]

    fuse.arm(1)
    with pytest.raises(Boom):
        one_task(task).run(tmp_path, "run")
    (snapshot,) = tmp_path.rglob("files/*/*-snapshot")
    damage(snapshot)
    assert one_task(task).run(tmp_path, "run")["result"] == 4
    assert "starting over" in log.text
    assert not list(tmp_path.rglob("files/*/*"))


@pytest.mark.parametrize("declares", [True, False])
def test_files_that_arrive_after_the_first_attempt_are_not_read(tmp_path, fuse, declares):
    def task(ctx):
        lines = ctx.resume(lines=[]).lines if declares else []
        for record in ctx.feed(read_text(str(tmp_path / "*.txt")), workers=0):
            fuse(record["text"])
            lines.append(record["text"])
        return lines

    (tmp_path / "b.txt").write_text("one\ntwo\n")
    job = one_task(task, commit_every=3600)
    fuse.arm("one")
    with pytest.raises(Boom):
        job.run(tmp_path / "work", "run")
    (tmp_path / "a.txt").write_text("late\n")
    assert job.run(tmp_path / "work", "run")["result"] == ["one", "two"]


@pytest.mark.parametrize("changed", ["first.txt", "second.txt"])
def test_a_changed_file_is_never_mixed_with_old_progress(tmp_path, fuse, log, changed):
    def task(ctx):
        state = ctx.resume(text="")
        for name in ("first.txt", "second.txt"):
            for record in ctx.feed(read_text(tmp_path / name), workers=0):
                fuse(record["text"])
                state.text += record["text"]
        return state.text

    (tmp_path / "first.txt").write_text("a\nb\n")
    (tmp_path / "second.txt").write_text("c\nd\n")
    fuse.arm("d")
    with pytest.raises(Boom):
        one_task(task).run(tmp_path / "work", "run")
    (tmp_path / changed).write_text("x\ny\n")
    assert one_task(task).run(tmp_path / "work", "run")["result"] == ("xycd" if changed == "first.txt" else "abxy")
    assert "starting over" in log.text
    assert changed in log.text


def test_ops_in_a_row_resume_like_one_function():
    def add(ctx, total=0):
        state = ctx.resume(total=total)
        for record in feed(ctx, 3):
            state.total += record["n"] + random.random()
        state.total *= 2
        return state.total

    job = Job("ops")
    job.download.add("sums", Serial(Op(add, outputs="total"), Loop(Op(add, outputs="total"), times=2)), outputs="total")
    assert_resumable(job, points=10)


def test_ops_in_threads_are_one_unit_of_retry_and_still_carry_on_across_epochs(tmp_path, fuse):
    def add(ctx, name):
        assert threading.current_thread() is not threading.main_thread()
        state = ctx.resume(seen=[])
        for record in feed(ctx, 9, batches=3):
            fuse((name, record["n"]))
            state.seen.append(record["n"])
        return state.seen

    job = Job("threads", max_epochs=2, commit_every=0)
    branches = Parallel(Op(add, outputs="left", name="left"), Op(add, outputs="right", name="right"))
    job.epoch.add("both", branches, outputs=["left", "right"])
    fuse.arm(("left", 5))
    run = run_until_done(job, tmp_path)
    assert run.history("left") == run.history("right") == [[0, 1, 2], [3, 4, 5]]
    assert [n for name, n in fuse.seen if name == "left"] == [0, 1, 2, 3, 4, 3, 4, 5]
