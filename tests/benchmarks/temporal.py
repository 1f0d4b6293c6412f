"""Throughput of 1, 2 and 4 workers whose slots are the limit. Exits 1 if 4 give under 3.5 times that of 1.

Run it with `python -m tests.benchmarks.temporal`, once `bin/test-temporal` has installed the dev server.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.benchmarks.figures import HEADING, Figure
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import make_repository, write_files
from tests.temporal.cluster import COMMAND, PATH, Cluster

SCRIPT = "return await parallel([...Array(args).keys()].map(n => () => agent(`Read draft.txt, ${n}`)))"
TARGET = 3.5


def reading(seconds):
    def respond(request):
        if request.after_tool:
            return Answer(request.tool_results[0].split()[-1], delay=seconds / 2)
        return Answer(calls=[Call("read", {"path": "draft.txt"})], delay=seconds / 2)

    return respond


def run(cluster, agents):
    """Seconds from the launch request to the run's end."""
    home = cluster.folder / "owner"
    write_files(home, {"config.toml": cluster.config("main", more="concurrency = 256")})
    done = subprocess.run(
        (*COMMAND, "run", "fan.js", "--args", str(agents), "--json"),
        cwd=cluster.folder / "project",
        env={"HOME": str(home), "MCP_WORKFLOWS_HOME": str(home), "PATH": PATH},
        capture_output=True,
        text=True,
    )
    outcome = json.loads(done.stdout)
    assert outcome["result"] == ["uncommitted"] * agents, done.stderr
    return outcome["elapsed_ms"] / 1000


def cpu_seconds(*processes):
    return sum(sum(psutil.Process(each.process.pid).cpu_times()[:4]) for each in processes)


def measure(cluster, server, options):
    project = make_repository(cluster.folder / "project", {"fan.js": SCRIPT})
    write_files(project, {"draft.txt": "uncommitted"})
    workers, alone = [], None
    for count in (1, 2, 4):
        while len(workers) < count:
            workers.append(cluster.worker(f"w{len(workers)}", "main", options.slots).wait_for("serves"))
        # Each worker loads its provider's SDK and fills its clone.
        server.respond = reading(2)
        while not all("answered" in worker.log for worker in workers):
            run(cluster, count * options.slots)
        server.respond = reading(options.seconds)
        before = cpu_seconds(*workers), cpu_seconds(cluster.server)
        seconds = run(cluster, options.agents)
        alone = alone or seconds
        result = f"{seconds:.1f} s, {options.agents / seconds:.2f} agents/s, {alone / seconds:.2f}x"
        target = (f"at least {TARGET}x", alone / seconds >= TARGET) if count == 4 else ()
        yield Figure(f"{options.agents} agents, {count} x {options.slots} slots", result, *target)
    spent = cpu_seconds(*workers) - before[0], cpu_seconds(cluster.server) - before[1]
    for name, total in zip(("workers, with git", "the dev server"), spent, strict=True):
        yield Figure(f"CPU for each agent: {name}", f"{total / options.agents * 1000:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--slots", type=int, default=2, help="of each worker")
    parser.add_argument("--seconds", type=float, default=8, help="that an agent waits on its model")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f}\n\n{HEADING}", flush=True)
    missed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer() as server,
        Cluster(Path(folder).resolve(), server) as cluster,
    ):
        for figure in measure(cluster, server, options):
            missed |= figure.met is False
            print(figure, flush=True)
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.2f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
