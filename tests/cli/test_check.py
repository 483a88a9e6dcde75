import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from airflow_pipeplugin.cli.main import main

ROOT = Path(__file__).parents[2]
HEAD = "from airflow_pipeplugin import Job\njob = Job('{name}')\n"
GOOD = HEAD + "job.download.task(lambda: 1, name='one')\n"
BAD = HEAD + "job.download.task(lambda missing: 1, name='one')\n"
UNUSED = HEAD + "job.init.task(lambda: 1, name='one')\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text.replace("{name}", Path(path).stem))


def found(capsys, *paths):
    main(["check", "--format", "json", *paths])
    return [(finding["file"], finding["line"], finding["code"]) for finding in json.loads(capsys.readouterr().out)]


def command(*arguments):
    """The installed command, with an Airflow home of its own."""
    environment = {**os.environ, "AIRFLOW_HOME": os.path.abspath("home")}
    program = Path(sys.executable).with_name("pipeplugin")
    return subprocess.run([program, *arguments], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("text", "options", "status"),
    [
        (GOOD, [], 0),
        (GOOD, ["--strict"], 0),
        (UNUSED, [], 0),
        (UNUSED, ["--strict"], 1),
        (BAD, [], 1),
        ("x = 1", [], 1),
    ],
)
def test_the_status_says_whether_the_check_passed(text, options, status):
    save("dag.py", text)
    assert main(["check", "dag.py", *options]) == status


@pytest.mark.parametrize(
    "arguments", [[], ["check"], ["check", "nowhere"], ["check", ".", "--format", "xml"], ["show", "."]]
)
def test_a_wrong_call_exits_with_two(arguments):
    result = command(*arguments)
    assert result.returncode == 2
    assert "error:" in result.stderr


def test_text_shows_the_place_and_the_source_line(capsys):
    save("dags/a.py", BAD)
    main(["check", "dags"])
    finding, source, summary = capsys.readouterr().out.splitlines()
    assert finding.startswith("dags/a.py:3: error: 'missing' is read")
    assert finding.endswith("[undefined-blob]")
    assert source == "     3 | job.download.task(lambda missing: 1, name='one')"
    assert summary == "1 job checked: 1 error, 0 warnings"


def test_annotations_escape_what_github_would_misread(capsys):
    save("a,b.py", "raise ValueError('100%\\n::warning::x')")
    main(["check", ".", "--format", "github"])
    assert capsys.readouterr().out.splitlines()[0] == (
        "::error file=a%2Cb.py,line=1,title=import-error::the file fails to import: ValueError: 100%25%0A::warning::x"
    )


def test_every_file_is_reported_whatever_the_others_do(capsys):
    save("dags/a.py", "x = 1\ndef broken(:\n")
    save("dags/b.py", BAD + "print('noise')\nimport no_such_module\n")
    save("dags/c.py", "import sys\nsys.exit(0)\n")
    save("dags/sub/d.py", UNUSED)
    assert found(capsys, "dags", "dags/b.py") == [
        ("dags/a.py", 2, "import-error"),
        ("dags/b.py", 5, "import-error"),
        ("dags/b.py", 3, "undefined-blob"),
        ("dags/c.py", 2, "import-error"),
        ("dags/sub/d.py", 3, "unused-blob"),
    ]


def test_hidden_ignored_and_environment_files_are_passed_over(capsys):
    for path in ["dags/.hidden/a.py", "dags/env/a.py", "dags/old/a.py", "dags/sub/draft_a.py", "dags/sub/kept.py"]:
        save(path, BAD)
    save("dags/env/pyvenv.cfg", "")
    save("dags/.airflowignore", "# unfinished\nold/\ndraft_*\n")
    Path("dags/sub/up").symlink_to("..")
    assert found(capsys, "dags") == [("dags/sub/kept.py", 3, "undefined-blob")]


def test_folders_may_have_helpers_of_one_name_and_a_shared_job_is_reported_once(capsys):
    for name, text in (("one", BAD), ("two", UNUSED)):
        save(f"{name}/common.py", text)
        save(f"{name}/dag.py", "from common import job\n")
    assert found(capsys, ".") == [("one/common.py", 3, "undefined-blob"), ("two/common.py", 3, "unused-blob")]


def test_a_package_of_helpers_may_use_relative_imports(capsys):
    save("dags/lib/__init__.py", "from .names import NAME\n")
    save("dags/lib/names.py", "NAME = 'x'\n")
    save("dags/lib/tools.py", "from . import names\n")
    save("dags/a.py", GOOD + "import lib.tools\n")
    assert found(capsys, "dags") == []


def test_finding_no_job_is_an_error(capsys):
    save("dags/helpers.py", "def build(): ...")
    assert found(capsys, "dags") == [("dags", 1, "no-job")]


def test_all_jobs_are_found_behind_a_to_dag_that_raises_and_no_database_is_made():
    save(
        "dag.py",
        """from airflow.sdk import dag
from airflow_pipeplugin import Job, JobTaskGroup
def build(name, task="t"):
    job = Job(name)
    job.download.task(lambda missing: 1, name=task, outputs=["x"])
    return job
build("first").to_dag()
build("second", task="a b").to_dag()
@dag
def own():
    JobTaskGroup(build("third")).output("x")
own()
Job("fourth").to_dag(no_such_option=1)
""",
    )
    result = command("check", "dag.py", "--format", "json")
    codes = [(finding["code"], finding["line"]) for finding in json.loads(result.stdout)]
    assert (result.returncode, sorted(codes)) == (
        1,
        [("bad-task", 5), ("import-error", 13), *[("undefined-blob", 5)] * 3],
    )
    assert list(Path().rglob("*.db")) == []


def test_show_prints_the_jobs_of_a_file_even_with_errors(capsys):
    save("dag.py", BAD + "Job('other')\n")
    assert main(["show", "dag.py"]) == 0
    assert capsys.readouterr().out.count("with Job(") == 2
    assert main(["show", "dag.py", "--job", "dag", "--style", "compact"]) == 0
    assert capsys.readouterr().out.count("with job(") == 1
    assert main(["show", "dag.py", "--job", "third"]) == 2
    assert "it has 'dag', 'other'" in capsys.readouterr().err


def test_show_says_where_a_file_fails(capsys):
    save("dag.py", GOOD + "1 / 0\n")
    assert main(["show", "dag.py"]) == 1
    assert "dag.py:4: error: the file fails to import: ZeroDivisionError" in capsys.readouterr().err


def test_the_pre_commit_hook_checks_the_dags_folder():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    save("dags/a.py", BAD)
    program, *arguments = [*hook["entry"].split(), *hook["args"]]
    assert (program, main(arguments)) == ("pipeplugin", 1)


def test_the_example_of_steps_is_clean_and_runs():
    from airflow_pipeplugin import open_run

    example = str(ROOT / "dags/producers_and_consumer.py")
    assert command("check", "--strict", example).returncode == 0
    result = command("run", example, "--workspace", "w", "--run-id", "r")
    assert result.returncode == 0, result.stderr
    finished = open_run("w", "producers_and_consumer", "r")
    assert {name: len(values) for name, values in finished["samples"].items()} == {"indoors": 300, "outdoors": 200}
    assert finished["means"] == pytest.approx({"indoors": 21, "outdoors": 8}, abs=0.2)
