"""Lets a test watch a running task and hold it at a chosen point, through files in a folder for each run."""

import json
import os
import time
from pathlib import Path


class Control:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    @classmethod
    def of_this_run(cls):
        return cls(Path(os.environ["CONTROL_FOLDER"], os.environ["AIRFLOW_CTX_DAG_RUN_ID"]))

    def note(self, name, value):
        with (self.folder / f"{name}.notes").open("a") as file:
            file.write(json.dumps(value) + "\n")

    def notes(self, name):
        file = self.folder / f"{name}.notes"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def set(self, flag):
        (self.folder / flag).touch()

    def unset(self, flag):
        (self.folder / flag).unlink()

    def is_set(self, flag):
        return (self.folder / flag).exists()

    def hold(self, flag):
        """Wait while the flag is set, after noting who waits: the task leads the process group."""
        if self.is_set(flag):
            self.note(flag, {"pid": os.getpid(), "task": os.getpgrp()})
        while self.is_set(flag):
            time.sleep(0.05)
