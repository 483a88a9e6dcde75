"""Train a torch model on an ordinary torch dataset. A retry carries on from the last commit, to the same weights.

The task is to tell three interleaved spirals apart. Needs `pip install torch`.
"""

import math

from airflow_pipeplugin import History, Job, Loader

ARMS = 3

job = Job("torch_training", max_epochs=10, seed=7, params={"rate": 0.02})


class Spirals:
    """Any torch dataset will do. This one jitters each point afresh in every epoch."""

    def __init__(self, points):
        self.points = points

    def __len__(self):
        return self.points

    def __getitem__(self, index):
        import torch  # inside functions, so that Airflow parses this file quickly

        arm, radius = index % ARMS, 0.2 + index / self.points
        angle = 4 * radius + 2 * math.pi * arm / ARMS
        return radius * torch.tensor([math.cos(angle), math.sin(angle)]) + 0.03 * torch.randn(2), arm


def new_network():
    from torch import nn

    return nn.Sequential(
        nn.Linear(2, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ARMS)
    )


@job.init.task
def weights():
    return new_network().state_dict()


@job.epoch.task(outputs=["weights", "loss"])
def train(ctx, weights, rate):
    import torch

    network = new_network()
    network.load_state_dict(weights)
    optimizer = torch.optim.Adam(network.parameters(), lr=rate)
    ctx.keep(optimizer=optimizer)  # its moments go on into the next epoch
    state = ctx.resume(network=network, loss=0.0)

    loader = Loader(Spirals(3000), batch_size=64, shuffle=True, num_workers=2)
    for points, arms in ctx.feed(loader):
        loss = torch.nn.functional.cross_entropy(network(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state.loss += loss.item() / len(loader)
    return network.state_dict(), state.loss


@job.epoch.task
def accuracy(weights):
    network = new_network().eval()
    network.load_state_dict(weights)
    points, arms = next(iter(Loader(Spirals(1000), batch_size=1000, seed=0)))
    return (network(points).argmax(dim=1) == arms).float().mean().item()


@job.stop_when
def good_enough(loss):
    return loss < 0.05


@job.download.task
def best_weights(weights: History, accuracy: History):
    return weights[max(range(len(accuracy)), key=accuracy.__getitem__)]


dag = job.to_dag(description="Trains a torch model that survives any kill", tags=["pipeplugin"])
