"""Two producers, a consumer and a progress reporter, running together inside one task."""

import logging
import random
import statistics

from airflow_pipeplugin import Job
from airflow_pipeplugin.steps import Every, Loop, Op, Parallel, Queue, Serial

log = logging.getLogger(__name__)

job = Job("producers_and_consumer", params={"noise": 0.5})
readings = Queue("readings", fields=["sensor", "value"], capacity=16)


def switch_on(name):
    return name, random.Random(name)


def measure(generator, noise, level):
    return generator.gauss(level, noise)


def producer(name, level, count):
    """Branches share the task's blobs, so each producer writes under a prefix of its own."""
    sensor, generator, value = f"{name}/sensor", f"{name}/generator", f"{name}/value"
    return Serial(
        Op(switch_on, outputs=[sensor, generator], name=name),
        Loop(
            Op(measure, inputs=[generator, "noise"], outputs=[value], level=level),
            readings.put(sensor, value),
            times=count,
        ),
    )


def start():
    return {}, 0


def collect(samples, seen, sensors, values):
    for sensor, value in zip(sensors, values, strict=True):
        samples.setdefault(sensor, []).append(value)
    return samples, seen + len(values)


def report(seen) -> None:
    log.info("%d readings so far", seen)


job.init.add(
    "samples",
    Serial(
        Op(start, outputs=["samples", "seen"]),
        Parallel(
            producer("indoors", level=21.0, count=300),
            producer("outdoors", level=8.0, count=200),
            # The queue closes when both producers have ended, and `get` then leaves this loop.
            Loop(readings.get("sensors", "values", n=8), Op(collect, outputs=["samples", "seen"])),
            Every(1, Op(report)),
        ),
    ),
)


@job.download.task
def means(samples):
    return {sensor: statistics.fmean(samples[sensor]) for sensor in sorted(samples)}


dag = job.to_dag(schedule=None)
