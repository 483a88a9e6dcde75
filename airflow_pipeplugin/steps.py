"""Work that must run together inside one task, such as producers, a trainer and a progress reporter."""

from airflow_pipeplugin.plan.steps import Every, Instances, Loop, Op, Parallel, Queue, Serial, Step, StopIf, debug

__all__ = ["Every", "Instances", "Loop", "Op", "Parallel", "Queue", "Serial", "Step", "StopIf", "debug"]
