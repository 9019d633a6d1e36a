"""Race nearkin against its peers, check every answer, and print a Markdown table for each group.

Each contender's time goes to standard error as it finishes. The exit status is 1 if nearkin was
wrong or did not finish, or if a job could not run; a missed goal shows only in the table.
"""

import argparse
import sys
from collections.abc import Sequence

from benchmarks import referee, table
from benchmarks.datasets import MissingDataError
from benchmarks.groups import discover
from benchmarks.job import Job, Standings


def main() -> int:
    """Run the command line, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a job or a group (default: all)")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="CONTENDER",
        help="race only these libraries, such as nearkin, scikit-learn, intelex or faiss",
    )
    parser.add_argument("--list", action="store_true", help="list the jobs instead of running them")
    options = parser.parse_args()

    try:
        groups = _select(options.names)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for group, jobs in groups.items():
            print(group, *(job.name for job in jobs), sep="\n  ")
        return 0

    referee.free_the_blas()
    passed = [_run_group(group, jobs, options.only) for group, jobs in groups.items()]
    return 0 if all(passed) else 1


def _select(names: Sequence[str]) -> dict[str, list[Job]]:
    groups = discover()
    known = {*groups, *(job.name for jobs in groups.values() for job in jobs)}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"no job or group is called {', '.join(unknown)}; --list shows the names")
    chosen = {
        group: [job for job in jobs if not names or group in names or job.name in names]
        for group, jobs in groups.items()
    }
    return {group: jobs for group, jobs in chosen.items() if jobs}


def _run_group(group: str, jobs: Sequence[Job], only: Sequence[str]) -> bool:
    """Print the group's table, and return whether every job ran without nearkin failing."""
    results = [(job, standings) for job in jobs if (standings := _run_job(job, only))]
    if results:
        print(f"## {group}\n\n{table.markdown(results)}\n", flush=True)
    return len(results) == len(jobs) and not any(s.nearkin_failed for _, s in results)


def _run_job(job: Job, only: Sequence[str]) -> Standings | None:
    print(job.name, file=sys.stderr)
    try:
        race = job.set_up()
    except MissingDataError as error:
        print(f"  skipped: {error}", file=sys.stderr)
        return None
    libraries = sorted({contender.library for contender in race.contenders})
    if only and set(only).isdisjoint(libraries):
        print(f"  skipped: its contenders are {', '.join(libraries)}", file=sys.stderr)
        return None
    return referee.run(race, only)


if __name__ == "__main__":
    sys.exit(main())
