"""Time to analyze a job against time to build it: `python -m benchmarks.analysis`.

Analysis, which includes compiling the plan, must take at most twice as long as building, and grow linearly.
"""

import argparse
import gc
import statistics
import time

from airflow_pipeplugin import Job, analyze
from airflow_pipeplugin.steps import Loop, Op, Parallel, Serial, StopIf

MAX_RATIO = 2.0
MAX_GROWTH = 2.0  # of the time for each op, from the smallest size to the largest


def step(value=None):
    return value


def link(index):
    return Op(step, inputs=[f"b{index}"], outputs=[f"b{index + 1}"])


def with_steps(size, steps):
    job = Job("analysis", params={"b0": 0})
    job.download.add("work", steps, outputs=[f"b{size}"])
    return job


def chain(size):
    return with_steps(size, Serial(*map(link, range(size))))


def branches(size):
    return with_steps(size, Parallel(*(Op(step, inputs=["b0"], outputs=[f"b{index + 1}"]) for index in range(size))))


def loops(size):
    starts = range(0, size, 10)
    return with_steps(size, Serial(*(Loop(*map(link, range(at, at + 10)), StopIf(f"b{at + 10}")) for at in starts)))


def tasks(size):
    job = Job("analysis", params={"b0": 0})
    for index in range(size):
        job.download.task(step, name=f"t{index}", inputs=[f"b{index}"], outputs=[f"b{index + 1}"])
    return job


def rewrites(size):
    job = Job("analysis", params={"value": 0})
    for index in range(size):
        job.epoch.task(step, name=f"t{index}", outputs=["value"])
    return job


def measure(build, size):
    gc.collect()
    start = time.process_time()
    job = build(size)
    built = time.process_time()
    findings = analyze(job)
    analyzed = time.process_time()
    assert not findings, findings[0]
    return built - start, analyzed - built


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| shape | ops | build, s | analysis, s | ratio | analysis, µs an op |\n|---|--:|--:|--:|--:|--:|")
    missed = []
    for build in (chain, branches, loops, tasks, rewrites):
        each = []
        for size in args.sizes:
            runs = [measure(build, size) for _ in range(args.repeats)]
            building, analysis = map(statistics.median, zip(*runs, strict=True))
            each.append(analysis / size)
            ratio = analysis / building
            cells = f"{size:,} | {building:.3f} | {analysis:.3f} | {ratio:.2f} | {each[-1] * 1e6:.1f}"
            print(f"| {build.__name__} | {cells} |")
            if ratio > MAX_RATIO:
                missed.append(f"{build.__name__}: analysis of {size:,} ops takes {ratio:.1f} times their building")
        if each[-1] > MAX_GROWTH * each[0]:
            missed.append(f"{build.__name__}: the time for each op grows {each[-1] / each[0]:.1f} times")
    raise SystemExit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
