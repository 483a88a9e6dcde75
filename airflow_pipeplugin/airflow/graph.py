"""Lays a plan out as Airflow tasks and groups."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

from airflow.sdk import BaseOperator, Context, LoopDecision, TaskGroup, TriggerRule, task_group

from airflow_pipeplugin.airflow.operators import AnalyzeJobOperator, DataWorkerOperator, JobTaskOperator
from airflow_pipeplugin.airflow.options import as_markdown, retry_defaults, task_options, with_sink_outlet
from airflow_pipeplugin.airflow.placed import PlacedJob
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import GROUPS, CompiledJob
from airflow_pipeplugin.plan.printer import print_plan, print_task


class Ends(NamedTuple):
    """The operators that begin and end a task. They differ only if it has shards."""

    first: BaseOperator
    last: BaseOperator


def add_job(
    compiled: CompiledJob, parent: TaskGroup, inputs: Mapping[str, Any], params: Mapping[str, Any] | None = None
) -> PlacedJob:
    """Fill `parent`, which is a DAG's root group or a `JobTaskGroup`."""
    analyze_id = parent.child_id("analyze")  # type: ignore[no-untyped-call]
    job = PlacedJob(compiled, group_id=parent.group_id or "", analyze_id=analyze_id)
    with parent.dag, parent:
        _Layout(job, parent, params or {}).build(inputs)
    return job


class _Layout:
    def __init__(self, job: PlacedJob, parent: TaskGroup, params: Mapping[str, Any]) -> None:
        self.job, self.params = job, dict(params)
        self.plan = job.compiled.plan
        self.defaults = retry_defaults({**parent.dag.default_args, **parent.default_args})
        self.ends: dict[str, Ends] = {}

    def build(self, inputs: Mapping[str, Any]) -> None:
        doc = as_markdown(print_plan(self.plan))
        stages: list[BaseOperator | TaskGroup] = [
            AnalyzeJobOperator(
                task_id="analyze",
                job=self.job,
                inputs=inputs,
                params=self.params,
                doc_md=doc,
                default_args=self.defaults,
            )
        ]
        for name in GROUPS:
            if name == "epoch" and self.job.loops:
                stages.append(self._loop())
            elif self.job.compiled.group(name):
                with TaskGroup(name, default_args=self.defaults) as group:  # type: ignore[arg-type]
                    self._add_tasks(name)
                stages.append(group)
        for earlier, later in pairwise(stages):
            earlier.set_downstream(later)
        if self.job.has_always_task:
            self._wire_always_tasks(stages)

    def _add_tasks(self, group: str) -> None:
        tasks = self.job.compiled.group(group)
        for task in tasks:
            self.ends[task.id] = self._add_task(task)
        for task in tasks:
            self.ends[task.id].first.set_upstream([self.ends[other].last for other in task.upstream])

    def _add_task(self, task: pb.Task) -> Ends:
        kind = DataWorkerOperator if task.HasField("pipe") else JobTaskOperator
        rule = TriggerRule.ALL_DONE if task.always else TriggerRule.ALL_SUCCESS
        options = {"trigger_rule": rule, "params": self.params, **task_options(self.job.compiled, task)}
        if "retry_delay" in options and "retry_exponential_backoff" in self.defaults:
            options.setdefault("retry_exponential_backoff", 0)  # our backoff goes only with our delay
        options.update(job=self.job, plan_task=task.id)
        outlets = with_sink_outlet(task, options.pop("outlets", None))
        *preparing, last = self.job.compiled.phases(task)
        chain: list[Any] = []
        for phase, mapped in preparing:
            own = {**options, "task_id": f"{task.name}.{phase}", "phase": phase}
            chain.append(kind.partial(**own).expand(shard=list(range(task.shards))) if mapped else kind(**own))
            options["trigger_rule"] = TriggerRule.ALL_SUCCESS
        chain.append(kind(task_id=task.name, phase=last[0], outlets=outlets, **options))
        for earlier, later in pairwise(chain):
            earlier.set_downstream(later)
        return Ends(chain[0], chain[-1])

    def _loop(self) -> TaskGroup:
        job = self.job
        last_tasks: list[str] = []

        def body() -> None:
            self._add_tasks("epoch")
            operators = [self.ends[task.id].last for task in job.compiled.group("epoch")]
            leaves = [operator for operator in operators if not operator.downstream_task_ids]
            last_tasks.extend(leaf.task_id for leaf in leaves)
            if len(leaves) > 1:  # Airflow wants one last task
                self._marker("__join", leaves)

        def end_of_epoch(**context: Any) -> LoopDecision:
            return job.attempt(cast(Context, context)).end_epoch(last_tasks)

        stops = "\n".join(print_task(stop) for stop in self.plan.stops)
        end_of_epoch.__doc__ = as_markdown(f"{stops}\nmax_epochs = {self.plan.max_epochs}".lstrip())
        # Of the loop's tasks, only the gate takes its rule from the group.
        gate_rule = TriggerRule.NONE_SKIPPED if job.has_patient_gate else TriggerRule.ALL_SUCCESS
        group = task_group(group_id="epoch", default_args={**self.defaults, "trigger_rule": gate_rule})
        loop = group(body).loop(max_iterations=self.plan.max_epochs, until=end_of_epoch)
        if job.has_patient_gate:
            (gate,) = loop.leaves
            gate.set_upstream([operator for operator in loop if operator is not gate])
        return loop

    def _wire_always_tasks(self, stages: Sequence[BaseOperator | TaskGroup]) -> None:
        """Airflow passes a failure down at once, so only direct edges make a task wait for all that still runs."""
        *before, exit_group = stages
        earlier = [operator for stage in before for operator in _operators(stage)]
        for task in self.job.compiled.group("exit"):
            first = self.ends[task.id].first
            if task.always:
                first.set_upstream([*earlier, *first.get_flat_relatives(upstream=True)])
            else:
                first.set_upstream(before[-1].leaves)
        # A run takes its state from its last tasks, so an always-task must not be the last.
        self._marker("finish", [*before[-1].leaves, *_operators(exit_group)])

    def _marker(self, task_id: str, upstream: Sequence[BaseOperator]) -> None:
        """A task that the scheduler settles by itself, with no process."""
        from airflow.providers.standard.operators.empty import EmptyOperator

        EmptyOperator(task_id=task_id, trigger_rule=TriggerRule.ALL_SUCCESS).set_upstream(upstream)


def _operators(stage: BaseOperator | TaskGroup) -> list[BaseOperator]:
    return list(stage) if isinstance(stage, TaskGroup) else [stage]
