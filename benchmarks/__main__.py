"""`python -m benchmarks [WORD ...]` runs the rows whose title holds one of the words, or else all."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, measure
from benchmarks.report import HEADER, Results, chart, table_rows
from benchmarks.rows import OURS, all_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=ROOT / "build/speed.svg")
    args = parser.parse_args()
    results: Results = {}
    print(HEADER)
    with tempfile.TemporaryDirectory() as data:
        for row in all_rows(Path(data)):
            if any(word.lower() in row.title.lower() for word in args.words):
                measurements = measure(row, args.repeats)
                print(table_rows(row.title, measurements), flush=True)
                if peers := [each.name for each in row.contenders if each.is_peer]:
                    results[row.title] = {name: measurements[name] for name in (OURS, *peers)}
    args.chart.parent.mkdir(parents=True, exist_ok=True)
    args.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
