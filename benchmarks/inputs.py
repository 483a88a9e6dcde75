"""Seeded inputs, made from the source of Python's standard library."""

import json
import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

MB = 1_000_000


@cache
def library_text() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return " ".join(word for file in files for word in file.read_bytes().decode("ascii", "ignore").split())


def documents(shortest: int = 100, longest: int = 2000) -> Iterator[dict[str, Any]]:
    """An endless run of documents, about a tenth of which repeat an earlier text."""
    text, rng = library_text(), random.Random(0)
    spans: list[slice] = []
    for number in count():
        if spans and rng.random() < 0.1:
            span = rng.choice(spans)
        else:
            start = rng.randrange(len(text) - longest)
            spans.append(span := slice(start, start + rng.randint(shortest, longest)))
        yield {"id": number, "lang": "en" if rng.random() < 0.9 else "de", "text": text[span]}


def write_jsonl(folder: Path, records: Iterator[dict[str, Any]], *, megabytes: float, files: int) -> str:
    """Fills the folder, unless an earlier call has."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for number in range(files):
            with open(folder / f"{number:06}.jsonl", "w") as file:
                written = 0
                while written < megabytes * MB / files:
                    written += file.write(json.dumps(next(records)) + "\n")
    return str(folder)


def corpus(data: Path, megabytes: int) -> str:
    """Eight files, because some peers share out their work by file."""
    return write_jsonl(data / f"corpus-{megabytes}", documents(), megabytes=megabytes, files=8)


def repeated(folder: Path, times: int) -> str:
    """A folder with several links to each file of this one."""
    large = folder.with_name(f"{folder.name}-x{times}")
    if not large.exists():
        large.mkdir()
        for copy in range(times):
            for path in folder.iterdir():
                (large / f"{copy}-{path.name}").hardlink_to(path)
    return str(large)
