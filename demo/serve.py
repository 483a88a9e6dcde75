"""Runs Airflow with the examples until Ctrl-C. Its database and workspace stay in `.airflow/`."""

import argparse
import os
import signal
from contextlib import suppress
from pathlib import Path

from demo.services import Airflow

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo.serve", description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--dags", type=Path, default=ROOT / "dags", help="the folder of DAG files")
    parser.add_argument("--home", type=Path, default=ROOT / ".airflow", help="where Airflow keeps its files")
    args = parser.parse_args()
    # Scheduled examples wait until they are switched on, and edits show within seconds.
    config = {
        "core.dags_are_paused_at_creation": True,
        "dag_processor.min_file_process_interval": 10,
        "dag_processor.refresh_interval": 10,
    }
    env = {name: value for name, value in os.environ.items() if name.startswith(("AIRFLOW_CONN_", "AIRFLOW_VAR_"))}
    try:
        airflow = Airflow(args.home, args.dags, port=args.port, config=config, env=env)
    except OSError as error:
        parser.error(f"cannot listen on port {args.port} ({error.strerror}); choose another with --port")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Airflow ...", flush=True)
    with suppress(KeyboardInterrupt), airflow:
        print(f"\n  {airflow.url}\n  user:     admin\n  password: {airflow.password}\n\nCtrl-C stops it.", flush=True)
        while True:
            with suppress(TimeoutError):
                airflow.wait_for(lambda: False, "Ctrl-C", every=1)


if __name__ == "__main__":
    main()
