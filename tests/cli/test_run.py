import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from airflow_pipeplugin import open_run
from airflow_pipeplugin.cli.main import main

JOB = """
import os
from airflow_pipeplugin import Job, from_items

job = Job("sums", max_epochs=2, params={"scale": 1, "label": "x"}, commit_every=0)
job.init.add("rows", from_items([{"n": 1}]).map(lambda record: print("in a worker") or record).write_jsonl())

@job.epoch.task
def total(ctx, rows, scale, label):
    ctx.log.info("label [bold]%r", label)
    state = ctx.resume(total=0)
    for record in ctx.feed(from_items([{"n": n} for n in range(5)]), workers=0):
        assert str(record["n"]) != os.environ.get("FAIL_AT"), "planted"
        state.total += record["n"] * scale
    return state.total
"""


@pytest.fixture(autouse=True)
def job_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "sums.py").write_text(JOB)


def test_it_runs_a_job_with_params_and_prints_its_blobs(capsys):
    assert (
        main(["run", "sums.py", "--workspace", "w", "--run-id", "r", "--param", "scale=2", "--param", "label=7"]) == 0
    )
    out, err = capsys.readouterr()
    assert "Run r finished after 2 epochs" in out
    assert "total = 20" in out
    assert "label [bold]'7'" in err
    assert open_run("w", "sums", "r")["total"] == 20


def test_it_says_how_to_load_a_blob_that_it_cannot_print(tmp_path, capsys):
    (tmp_path / "sums.py").write_text(JOB.replace("return state.total", "return [state.total]"))
    assert main(["run", "sums.py"]) == 0
    code = re.search(r"To load a blob: (.*)", capsys.readouterr().out)[1]
    assert eval(code, {"open_run": open_run, "NAME": "total"}) == [10]


def test_a_traceback_starts_in_the_users_code(capsys, monkeypatch):
    monkeypatch.setenv("FAIL_AT", "3")
    assert main(["run", "sums.py"]) == 1
    assert re.search(r'Traceback .*\n  File ".*sums.py", line \d+, in total', capsys.readouterr().err)


def test_status_names_an_interruption_and_a_job_that_has_no_runs(tmp_path, capsys):
    (tmp_path / "sums.py").write_text(JOB.replace("return state.total", "raise KeyboardInterrupt"))
    assert main(["run", "sums.py"]) == 130
    assert main(["status"]) == 0
    assert "failed: KeyboardInterrupt\n" in capsys.readouterr().out
    assert main(["status", "--job", "smus"]) == 0
    assert "There are no runs of 'smus'" in capsys.readouterr().out


def test_a_failed_run_says_how_to_resume_it(capsys, monkeypatch):
    monkeypatch.setenv("FAIL_AT", "3")
    assert main(["run", "sums.py"]) == 1
    err = capsys.readouterr().err
    assert "AssertionError: planted" in err
    monkeypatch.delenv("FAIL_AT")
    assert main(["run", "sums.py", "--run-id", re.search(r"--run-id (\S+)", err)[1]]) == 0
    assert "resuming from the last commit, at 3 records" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--param", "scael=2"], "has no param 'scael'"),
        (["--param", "scale=0,5"], "'0,5' is not JSON"),
        (["--job", "other"], "has no job 'other'"),
    ],
)
def test_a_wrong_call_exits_with_2(capsys, arguments, message):
    assert main(["run", "sums.py", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_file_with_several_jobs_needs_a_choice(tmp_path, capsys):
    (tmp_path / "sums.py").write_text(JOB + "other = Job('other')")
    assert main(["run", "sums.py"]) == 2
    assert "several jobs (sums, other); choose one with --job" in capsys.readouterr().err
    assert main(["run", "sums.py", "--job", "other"]) == 0


def test_a_terminal_gets_progress_bars():
    terminal, its_end = pty.openpty()
    command = [sys.executable, "-c", "from airflow_pipeplugin.cli.main import main; exit(main())", "run", "sums.py"]
    process = subprocess.Popen(
        command, stdout=its_end, stderr=its_end, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(its_end)
    shown = b""
    with open(terminal, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends a terminal with an error
        while piece := screen.read(4096):
            shown += piece
    assert process.wait() == 0
    assert re.search(r"epoch\.total \(epoch 2\) .*━.* 5 records", shown.decode())
    assert "in a worker" in shown.decode()
