"""The page's examples are run with those of all pages. This keeps it complete."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_code_has_a_wrong_and_a_right_example():
    source = "".join(path.read_text() for path in (ROOT / "airflow_pipeplugin/plan").rglob("*.py"))
    shown = re.findall(r'compare\(wrong, right, "(.*)"\)', (ROOT / "docs/findings.md").read_text())
    assert set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', source)) == set(shown)
