"""Measures the real server over stdio and prints each figure with its target. Exits 1 if one is missed."""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from tests.benchmarks import (
    changes,
    commands,
    comparison,
    orchestration,
    providers,
    review,
    search,
    tokens,
    worktrees,
)
from tests.benchmarks.figures import HEADING

ROWS = {
    "readers": comparison.readers,
    "writers": comparison.writers,
    "large": comparison.large,
    "first": comparison.first,
    "migrate": comparison.migrate,
    "pipeline": orchestration.pipeline,
    "scaling": orchestration.scaling,
    "schedule": providers.schedule,
    "cpu": providers.cpu,
    "chunks": providers.chunks,
    "streams": providers.streams,
    "turns": providers.turns,
    "memory": providers.memory,
    "startup": orchestration.startup,
    "status": orchestration.status,
    "listing": orchestration.listing,
    "resume": orchestration.resume,
    "stored": orchestration.stored,
    "worktrees": worktrees.ready,
    "graph": changes.graph,
    "gates": changes.gates,
    "thousand": changes.thousand,
    "search": search.cpu,
    "fairness": search.fairness,
    "commands": commands.start,
    "review": review.billed,
    "tokens": tokens.fixed,
    "cache": tokens.cache,
}


def main():
    listed = "\n".join(f"  {name:<10}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "bin/benchmark",
        description=__doc__,
        epilog=f"rows:\n{listed}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}. The rows are {', '.join(ROWS)}.")

    print(f"{machine()}\n\n{HEADING}", flush=True)
    missed = False
    for name in names:
        for figure in ROWS[name]():
            missed |= figure.met is False
            print(figure, flush=True)
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.2f}")
    return int(missed)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.2f}"
    )


sys.exit(main())
