"""Jobs of several shapes under the real scheduler."""

from airflow_pipeplugin import read_parquet
from airflow_pipeplugin.runtime.workspace import RunFolder
from tests.airflow.scenario import scenario
from tests.support.airflow import blobs, succeeded
from tests.support.s3 import SECRET


@scenario
def test_exit_tasks_run_after_success(scene):
    run = succeeded(scene.start("guarded"))
    assert scene.control.notes("order") == ["slow", "slow", "release 3", "celebrate"]
    assert blobs(run).epochs == 2


@scenario
def test_an_always_task_runs_after_a_failure_and_the_run_stays_failed(scene):
    assert scene.start("guarded", "fail_init").wait() == "failed"
    assert scene.control.notes("order") == ["release None"]


@scenario
def test_an_always_task_waits_for_what_still_runs_after_a_failure(scene):
    run = scene.start("guarded", "fail_epoch", "hold")
    scene.held("hold")
    scene.wait_for(lambda: scene.states()["epoch.__join"] == "upstream_failed", "the failure")
    assert scene.states()["epoch.end_of_epoch"] is None
    scene.control.unset("hold")
    assert run.wait() == "failed"
    assert scene.control.notes("order") == ["slow", "release None"]


@scenario
def test_an_always_task_that_fails_fails_the_run(scene):
    assert scene.start("guarded", "fail_release").wait() == "failed"
    assert scene.states()["exit.celebrate"] == "upstream_failed"


@scenario
def test_shards_in_the_loop_give_the_records_of_one_shard(scene):
    run = succeeded(scene.start("sharded"))
    assert blobs(run)["places"] == 2 * [list(range(70))]
    assert sorted(task["map_index"] for task in run.tasks("epoch.firsts.write")) == [0, 0, 1, 1, 2, 2]


@scenario
def test_a_shard_retries_alone(scene):
    run = scene.start("split", "hold_at_2")
    task = scene.held("hold_at_2")
    task.kill()
    scene.wait_for(lambda: len(scene.control.notes("hold_at_2")) == 2, "the retry")
    scene.control.unset("hold_at_2")
    assert [record["n"] for record in blobs(succeeded(run))["rows"]] == [0, 1, 2, 3]
    assert sorted(scene.control.notes("mapped")) == [0, 1, 2, 2, 3]


@scenario
def test_a_sharded_task_cleared_by_its_own_name_runs_afresh_and_resumes(scene):
    run = succeeded(scene.start("split"))
    scene.control.set("hold_at_2")
    scene.clear("init.rows")
    scene.held("hold_at_2").kill()
    scene.wait_for(lambda: len(scene.control.notes("hold_at_2")) == 2, "the retry")
    scene.control.unset("hold_at_2")
    assert [record["n"] for record in blobs(succeeded(run))["rows"]] == [0, 1, 2, 3]
    assert scene.control.notes("mapped")[4:] == [0, 1, 2, 2, 3]


@scenario
def test_a_sharded_task_whose_input_changes_starts_over_and_says_so(scene):
    file = scene.control.folder / "in.jsonl"
    file.write_text('{"n": 1}\n{"n": 2}\n')
    run = scene.start("changing", "hold")
    scene.held("hold")
    file.write_text('{"n": 3}\n{"n": 3}\n{"n": 4}\n')
    scene.control.unset("hold")
    assert list(blobs(succeeded(run))["rows"]) == [{"n": 3}, {"n": 4}]
    scene.wait_for_log("in.jsonl", "init.rows.hash")
    scene.wait_for_log("starting over", "init.rows")


@scenario
def test_a_secret_in_an_error_does_not_reach_the_workspace(scene):
    assert scene.start("leaky").wait() == "failed"
    (note,) = RunFolder(scene.airflow.workspace, "leaky", "", scene.run_id).attempts()
    assert note.error == "ValueError: refused ***"


@scenario
def test_a_task_group_takes_inputs_and_params_and_gives_outputs(scene):
    run = succeeded(scene.start("embedded", conf={"factor": 10, "unrelated": 1}))
    assert scene.control.notes("scaled") == [{"label": "{{ left as it is }}", "numbers": [10, 20, 30]}]
    assert scene.control.notes("table") == [blobs(run, "scale")["table"].url]


@scenario
def test_each_instance_of_a_mapped_task_group_is_a_run_of_its_own(scene):
    succeeded(scene.start("fanned_out"))
    assert sorted(note["numbers"] for note in scene.control.notes("scaled")) == [[2], [10]]


@scenario
def test_an_operator_alone_fills_in_templates_with_no_logical_date_and_sets_off_another_dag(scene):
    (scene.control.folder / "2021-03-04.jsonl").write_text('{"n": 1}\n{"n": 2}\n')
    scene.airflow.wait_for_dag("consumer")
    succeeded(scene.start("alone", run_after="2021-03-04T05:06:07Z", conf={"name": "mine"}))
    folder = scene.control.folder.parent / "out" / "mine" / "2021-03-04"
    assert scene.control.notes("url") == [str(folder)]
    assert list(read_parquet(folder)) == [{"n": 1}, {"n": 2}]
    assert scene.wait_for(lambda: scene.control.notes("consumed"), "the consumer") == [[{"n": 1}, {"n": 2}]]


@scenario
def test_a_missing_input_fails_before_init_with_no_retry_and_nothing_to_tidy(scene):
    run = scene.start("needy")
    assert run.wait() == "failed"
    assert run.task("analyze")["try_number"] == 1
    assert (scene.states()["init.reader"], scene.states()["exit.release"]) == ("upstream_failed", "skipped")
    scene.wait_for_log("needs the input 'absent'", "analyze")


@scenario
def test_a_folder_is_refused_as_an_output(scene):
    run = scene.start("foldered")
    assert run.wait() == "failed"
    scene.wait_for_log("is a folder", "foldered.output.files")


@scenario
def test_workspace_source_and_sink_in_s3_take_their_credentials_from_a_connection(scene):
    run = succeeded(scene.start("remote"))
    assert scene.control.notes("total") == [0 + 1 + 2 + 3]
    assert SECRET not in str(run.log())
