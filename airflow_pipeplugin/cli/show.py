"""`pipeplugin show`: the printed plan of a file's jobs."""

import argparse

from airflow_pipeplugin.cli.loading import load_jobs
from airflow_pipeplugin.job import to_string


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the Python file that builds the jobs")
    parser.add_argument("--job", metavar="NAME", help="show only this job")
    parser.add_argument("--style", choices=["python", "compact"], default="python")
    parser.add_argument("--factor-prefixes", action="store_true", help="print enc/w, enc/b as enc/[w, b]")


def main(args: argparse.Namespace) -> int:
    print("\n\n".join(to_string(job, args.style, args.factor_prefixes) for job in load_jobs(args.path, args.job)))
    return 0
