"""Tasks on an unknown node, and blobs that lie where their reader cannot reach them."""

from collections.abc import Iterator, Mapping

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.model import STOP, node_workspace, own_workspace


def wrong_nodes(plan: pb.Plan) -> Iterator[Finding]:
    nodes = sorted(node.name for node in plan.nodes)
    keepers = {task.id: task for task in plan.tasks if task.node and own_workspace(plan, task)}
    for task in (*plan.tasks, *plan.stops):
        if task.node and task.node not in nodes:
            problem = f"the job has no node {task.node!r}; add it to `nodes`, which has {nodes or 'none'}"
            yield Finding.at(task.location, "wrong-node", problem, task.id)
        else:
            yield from _out_of_reach(plan, task, keepers)


def _out_of_reach(plan: pb.Plan, task: pb.Task, keepers: Mapping[str, pb.Task]) -> Iterator[Finding]:
    for blob in task.inputs:
        for writer in blob.writers[:1] if task.always else blob.writers:  # older versions are only its fallbacks
            keeper = keepers.get(writer.task)
            if keeper is not None and own_workspace(plan, keeper) != node_workspace(plan, task):
                problem = f"{keeper.id} keeps {blob.name!r} in the workspace of node {keeper.node!r}"
                remedy = "run this task on that node, or publish the blob by a download task on that node"
                if task.group == STOP:
                    remedy = "a stop condition reads the shared workspace, so use a node without one of its own"
                yield Finding.at(task.location, "wrong-node", f"{problem}; {remedy}", task.id)
