"""PostgreSQL and Redis on loopback. `install.sh` installs them."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import psutil

from demo.services import PATIENCE, end, free_port


def program(name):
    folders = [os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin"), *glob(f"{sys.prefix}/servers/*/bin")]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return Path(found).resolve()
    raise FileNotFoundError(f"{name} is not installed; `make cluster-test` installs it")


@contextmanager
def service(command, log, *, ready, **options):
    """A process that has written `ready` to its log."""
    with log.open("wb") as output:
        process = psutil.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while ready not in (text := log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{log.stem} did not start:\n{text[-3000:]}")
            time.sleep(0.1)
        yield process
    finally:
        end(process)


@contextmanager
def postgres(logs):
    """Yields the URL of an empty database."""
    port, password, initdb = free_port(), secrets.token_hex(16), program("initdb")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:  # pytest's own folders are closed to other users
        options = {"cwd": folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            shutil.chown(folder, "nobody")
            options |= {"user": "nobody", "extra_groups": []}
        Path(folder, "password").write_text(password)
        shutil.chown(Path(folder, "password"), os.stat(folder).st_uid)
        create = [initdb, "data", "-U", "airflow", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        serve = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with service(serve, logs / "postgres.log", ready="ready to accept connections", **options):
            yield f"postgresql+psycopg://airflow:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def redis(logs):
    """Yields its URL."""
    port, password = free_port(), secrets.token_hex(16)
    serve = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--requirepass", password]
    with service([*serve, "--save", ""], logs / "redis.log", ready="Ready to accept connections", cwd=logs):
        yield f"redis://:{password}@127.0.0.1:{port}/0"
