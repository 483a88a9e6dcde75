#!/usr/bin/env bash
# Installs the last commit as users do, into fresh environments outside the checkout, and tries each of them:
#   oldest   a wheel, with the oldest libraries that pyproject.toml allows
#   newest   a git URL, with the versions of constraints.txt
set -euo pipefail

root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
python=$("${1:?usage: packaging.sh PYTHON}" -c 'import sys; print(sys.executable)')

# Between them these use every declared library, and start no Airflow service.
core_tests=(
    tests/airflow/test_dag.py
    tests/cli/test_{check,status}.py
    tests/data/sinks/test_schema.py
    tests/data/sources/test_{compression,csv,jsonl,parquet}.py
    tests/data/stages/test_keys.py
    tests/plan/test_analyzer.py
    tests/runtime/test_{fingerprint,stored}.py
    tests/state/test_{codec,delta,stored_journal}.py
    tests/workers/test_pool.py
)

fail() {
    echo "$1" >&2
    exit 1
}

check_wheel_has_every_file() {
    local missing
    missing=$(comm -23 <(git -C source ls-files airflow_pipeplugin | sort) \
        <("$python" -m zipfile --list "$1" | cut -d ' ' -f 1 | sort))
    [ -z "$missing" ] || fail "The wheel lacks: $missing"
}

# With nothing but the declared dependencies, the README's job runs and Airflow finds the package.
try_as_a_user() (
    mkdir "$1/project" && cd "$1/project"
    export AIRFLOW_HOME=$PWD/airflow PATH=$work/$1/bin:$PATH
    python -c 'import sys; from importlib.util import find_spec; sys.exit(any(map(find_spec, ["pandas", "torch"])))' ||
        fail "pandas or torch came with the declared dependencies."
    awk '/^```/ { inside = ($0 == "```python"); next } inside' "$work/source/README.md" >job.py
    pipeplugin check job.py
    pipeplugin run job.py --max-epochs 2
    airflow plugins --output json | grep '"name": "pipeplugin"' >/dev/null || fail "Airflow lists no plugin."
    airflow providers list --output json | grep airflow-pipeplugin >/dev/null || fail "Airflow lists no provider."
)

run_core_tests() (
    uv pip install --python "$1" --constraint source/constraints.txt hypothesis pytest pytest-timeout
    cd source
    rm -rf airflow_pipeplugin # so that the tests can only import the installed package
    "$work/$1/bin/python" -m pytest --quiet "${core_tests[@]}"
)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" source
"$python" -m venv tools
tools/bin/pip install --quiet uv
uv() { "$work/tools/bin/uv" --quiet "$@"; }

uv build --python "$python" --out-dir dist source
check_wheel_has_every_file dist/*.whl

uv venv --python "$python" oldest
# Left alone, Airflow's own dependencies would pull protobuf above our bound.
protobuf=$(sed -n 's/.*"protobuf>=\([0-9.]*\).*/protobuf==\1.*/p' source/pyproject.toml)
uv pip install --python oldest --resolution lowest-direct --requirement source/pyproject.toml "$protobuf" dist/*.whl
uv venv --python "$python" newest
uv pip install --python newest --constraint source/constraints.txt "git+file://$work/source"

for environment in oldest newest; do
    echo "== $environment"
    try_as_a_user "$environment"
    run_core_tests "$environment"
done
