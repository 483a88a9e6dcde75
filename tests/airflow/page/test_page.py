"""The tab, in real Chromium against real Airflow. Set PAGE_SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.airflow import running_airflow, succeeded
from tests.support.s3 import KEY, SECRET

pytestmark = [pytest.mark.scheduler, pytest.mark.timeout(900), pytest.mark.xdist_group("page")]

HERE = Path(__file__).parent
RUN_ID = "manual__2026-03-01T06:00:00+00:00"
MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>five</b>"
PAGE = f"/pipeplugin/reviews/{quote(RUN_ID, safe='')}"


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    lines = [json.dumps({"id": n, "stars": n % 5 + 1, "text": "Works as described."}) for n in range(5000)]
    lines[41] = json.dumps({"id": 41, "stars": MARKUP})
    lines[1206] = '{"id": 1206, "stars": 4, "text": "Arrived on ti'
    lines[4310] = json.dumps({"id": 4310, "text": "No rating given."})
    (folder / "incoming").mkdir()
    (folder / "incoming" / "2026-03-01.jsonl").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, control, s3_server):
    s3_server.reset()
    with running_airflow(
        tmp_path_factory,
        HERE / "dags",
        config={"core.auth_manager": "tests.airflow.page.auth.PerDagAuthManager"},
        env={
            "PAGE_BUCKET": f"s3://store@{s3_server.bucket}",
            "PAGE_CONTROL": str(control),
            "PYTHONPATH": str(HERE.parents[2]),
        },
        users={"outsider": "viewer", "manager": "viewer"},
    ) as airflow:
        yield airflow


@pytest.fixture(scope="module")
def run(airflow):
    run = airflow.trigger("reviews", RUN_ID)
    airflow.wait_for(lambda: run.task("epoch.train", epoch=6) or run.state() == "failed", "the sixth epoch")
    return run


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


def get(airflow, path, user="admin"):
    with httpx.Client(base_url=airflow.url, trust_env=False, timeout=120) as client:
        if user:
            login = client.post("/auth/token", json={"username": user, "password": airflow.password})
            client.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        return client.get(path)


def screenshot(page, name):
    if folder := os.environ.get("PAGE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_the_tab_follows_a_run_that_was_killed_and_resumed(airflow, run, browser, control):
    with browser.new_context(viewport={"width": 1680, "height": 1076}, color_scheme="light") as context:
        page, requests = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: request.frame.parent_frame and requests.append(request.url))
        page.goto(f"{airflow.url}/dags/reviews/runs/{quote(RUN_ID, safe='')}")
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(airflow.password)
        page.locator("button[type=submit]").click()
        page.locator("a[href$='/plugin/pipeplugin']").click()
        tab = page.frame_locator("iframe[title=Job]")

        expect(tab.locator(".groups h2")).to_have_text(["init", "epoch", "download", "exit"])
        init, epoch = tab.get_by_label("init", exact=True), tab.get_by_label("epoch", exact=True)
        expect(epoch.locator("summary")).to_contain_text(re.compile(r"epoch 6.*[\d,]+ records.*/s.* left", re.S))
        expect(init).to_contain_text(
            re.compile(r"attempt 1.*killed.*attempt 2.*resumed at [\d,]+ records.*saved", re.S)
        )
        expect(epoch.locator(".error")).to_have_text("ConnectionError: the feature store <fs-2> went away")
        expect(epoch).to_contain_text(re.compile(r"epoch 3, attempt 2.*resumed at", re.S))
        expect(tab.get_by_label("loss by epoch").locator("circle")).to_have_count(5)
        expect(tab.locator(".notice:visible")).to_contain_text(["vocabulary"])
        expect(tab.locator("pre.scroll")).to_contain_text("loss, accuracy = train(")

        rejected = tab.locator(".rejected tbody tr")
        expect(rejected.locator("td.number")).to_have_text(["42", "1207", "4311"])
        expect(rejected.first).to_contain_text(re.compile(r"2026-03-01.jsonl.*ValueError.*<b>five</b>", re.S))
        expect(rejected.locator("img, b")).to_have_count(0)

        expect(tab.locator("h1")).to_have_css("color", "rgb(26, 32, 44)")
        screenshot(page, "light")
        page.emulate_media(color_scheme="dark")
        expect(tab.locator("h1")).to_have_css("color", "rgb(232, 236, 243)")
        screenshot(page, "dark")
        page.evaluate(
            "dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: 'light'}))"
        )  # Airflow's switch
        expect(tab.locator("h1")).to_have_css("color", "rgb(26, 32, 44)")

        epoch.locator("summary").click()
        (control / "go").touch()
        succeeded(run)
        expect(tab.locator(".pill")).to_have_text("success")
        expect(tab.get_by_label("loss by epoch").locator("circle")).to_have_count(8)
        expect(epoch.get_by_text("epoch 8, attempt 1")).to_be_visible()
        page.set_viewport_size({"width": 1280, "height": 900})
        screenshot(page, "finished")
        assert set(requests) == {airflow.url + PAGE}


@pytest.mark.usefixtures("run")
def test_the_page_needs_a_login_and_the_right_to_read_that_dag(airflow):
    assert get(airflow, PAGE, user=None).status_code == 401
    assert get(airflow, PAGE, user="outsider").status_code == 403
    assert get(airflow, PAGE + "?dag_id=no_job", user="outsider").status_code == 403
    assert get(airflow, "/pipeplugin/openapi.json", user=None).status_code == 404


@pytest.mark.usefixtures("run")
def test_records_and_errors_need_the_right_to_read_logs(airflow):
    full, limited = get(airflow, PAGE).text, get(airflow, PAGE, user="manager").text
    for private in ("Arrived on ti", "2026-03-01.jsonl", "feature store"):
        assert private in full
        assert private not in limited
    assert "resumed at" in limited


def test_a_request_cannot_choose_the_workspace_or_a_path(airflow, run, control):
    own = succeeded(airflow.trigger("own_workspace", "one"))
    assert "Arrived on ti" in get(airflow, f"{PAGE}?workspace={control}/elsewhere").text
    assert (
        get(airflow, f"/pipeplugin/own_workspace/{quote(f'../../reviews/runs/{RUN_ID}', safe='')}").status_code == 404
    )
    assert "<h1>copy</h1>" in get(airflow, f"/pipeplugin/own_workspace/{own.run_id}").text


def test_a_workspace_that_is_damaged_or_empty_is_explained(airflow, control):
    succeeded(airflow.trigger("own_workspace", "two"))
    (record,) = control.glob("elsewhere/*/runs/two/run.json")
    record.write_text("{")
    assert "run.json is damaged" in get(airflow, "/pipeplugin/own_workspace/two").text
    assert "run.json" not in get(airflow, "/pipeplugin/own_workspace/two", user="manager").text
    record.unlink()
    assert "The workspace holds nothing of this run" in get(airflow, "/pipeplugin/own_workspace/two").text


def test_the_server_reads_a_workspace_in_a_bucket_through_its_connection(airflow, s3_server):
    extra = json.dumps({"endpoint_url": s3_server.endpoint, "region_name": "us-east-1"})
    store = {"connection_id": "store", "conn_type": "aws", "login": KEY, "password": SECRET, "extra": extra}
    airflow.api("POST", "/connections", store)
    succeeded(airflow.trigger("in_a_bucket", "one"))
    html = get(airflow, "/pipeplugin/in_a_bucket/one").text
    assert "<h1>sharded</h1>" in html
    assert "7 records" in html
    assert SECRET not in html


def test_a_dag_with_no_job_says_so(airflow):
    airflow.trigger("no_job", "one")
    assert "This DAG has no pipeplugin job" in get(airflow, "/pipeplugin/no_job/one").text


def test_tasks_link_to_the_tab(airflow, run):
    links = airflow.api("GET", f"{run.path}/taskInstances/init.corpus/links")["extra_links"]
    assert links["Job progress"].endswith(f"/dags/reviews/runs/{quote(RUN_ID, safe='')}/plugin/pipeplugin")


@pytest.mark.usefixtures("run")
def test_the_server_imports_no_dag_file(airflow, control):
    assert get(airflow, PAGE).is_success
    importers = set(map(int, (control / "importers").read_text().split()))
    server = airflow.processes["api-server"]
    assert importers
    assert importers.isdisjoint(process.pid for process in [server, *server.children(recursive=True)])
