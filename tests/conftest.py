import os
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

# No library under test may phone home or probe for cloud metadata.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.pop("PIPEPLUGIN_WORKSPACE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.s3"]

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are absent")
    return PUBLIC_DATA


@pytest.fixture(autouse=True)
def no_process_left_behind():
    """Fixtures of a wider scope start before this one, so their servers do not count."""
    before = set(psutil.Process().children())
    yield
    started = [child for child in psutil.Process().children() if child not in before and not _is_tracker(child)]
    _, alive = psutil.wait_procs(started, timeout=5)
    for child in alive:
        child.kill()
    assert not alive, f"the test left processes behind: {alive}"


def _is_tracker(process):
    """Python's multiprocessing keeps one helper for the life of the interpreter."""
    try:
        return "resource_tracker" in " ".join(process.cmdline())
    except psutil.Error:
        return False
