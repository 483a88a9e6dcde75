import runpy
from itertools import count
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "dags" / "torch_training.py"


def test_an_interrupted_run_learns_the_same_weights(tmp_path, monkeypatch):
    job = runpy.run_path(str(EXAMPLE))["job"]
    undisturbed = job.run(workspace=tmp_path, run_id="undisturbed")
    assert undisturbed["accuracy"] > 0.95
    assert undisturbed.epochs > 1

    steps, step = count(), torch.optim.Adam.step

    def failing_step(optimizer):
        if next(steps) == 70:
            raise ConnectionError("part-way through the second epoch")
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", failing_step)
    monkeypatch.setattr(job, "commit_every", 0)
    with pytest.raises(ConnectionError):
        job.run(workspace=tmp_path, run_id="interrupted")
    resumed = job.run(workspace=tmp_path, run_id="interrupted")
    torch.testing.assert_close(resumed["best_weights"], undisturbed["best_weights"], rtol=0, atol=0)
    assert next(steps) == 47 * resumed.epochs + 1  # only the step that failed was taken twice
