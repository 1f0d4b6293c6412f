"""Throughput of changes on 1 and 4 workers that each run one check at a time. Exits 1 if it misses a target.

Run it with `python -m tests.benchmarks.temporal`, once `bin/test-temporal` has installed the dev server.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.benchmarks.figures import HEADING, Figure
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import git, make_repository, write_files
from tests.temporal.cluster import COMMAND, PATH, Cluster

SCRIPT = """const {into, count, gate} = args
return await parallel([...Array(count).keys()].map(n => () =>
  change(`touch ${into}-${n}`, {name: `${into}-${n}`, into, gate, review: false})))"""
TARGET = 3
# Few, so that the first gates start while most agents are still to come.
SLOTS = 2


def respond(request):
    if request.after_tool:
        return Answer(value={"status": "done", "account": "It is there.", "subject": "Add a file"})
    return Answer(calls=[Call("shell", {"command": request.first_prompt.splitlines()[0]})])


def run(cluster, into, count, seconds):
    """Seconds from the launch request to the run's end."""
    home, project = cluster.folder / "owner", cluster.folder / "project"
    write_files(home, {"config.toml": cluster.config("main", more="concurrency = 64")})
    args = json.dumps({"into": into, "count": count, "gate": f"sleep {seconds}"})
    done = subprocess.run(
        (*COMMAND, "run", "changes.js", "--args", args, "--access", "write", "--json"),
        cwd=project,
        env={"HOME": str(home), "MCP_WORKFLOWS_HOME": str(home), "PATH": PATH},
        capture_output=True,
        text=True,
    )
    outcome = json.loads(done.stdout)
    assert [each["status"] for each in outcome["result"]] == ["landed"] * count, done.stderr
    assert git(project, "rev-list", "--count", f"main..{into}") == str(count)
    return outcome["elapsed_ms"] / 1000


def cpu_seconds(cluster, workers):
    """With the programs that each has started, so a git remote on this machine counts towards its callers."""

    def of(*processes):
        return sum(sum(psutil.Process(each.process.pid).cpu_times()[:4]) for each in processes)

    return {
        "the owner": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
        "the workers": of(*workers),
        "the dev server": of(cluster.server),
    }


def gates_on(workers):
    return sum(worker.log.count("check: answered") for worker in workers)


def measure(cluster, options):
    make_repository(cluster.folder / "project", {"changes.js": SCRIPT})
    workers, alone, changes, warm_ups = [], None, options.changes, 0
    for count in (1, 4):
        while len(workers) < count:
            workers.append(cluster.worker(f"w{len(workers)}", "main", SLOTS, "max_checks = 1"))
        # Each worker loads its provider's SDK and prepares the project.
        while not all("gpt-5.2: answered" in worker.wait_for("serves").log for worker in workers):
            run(cluster, f"warm-{(warm_ups := warm_ups + 1)}", 2 * count, 0)
        cpu, gates = cpu_seconds(cluster, workers), gates_on(workers)
        seconds = run(cluster, f"on-{count}", changes, options.seconds)
        alone = alone or seconds
        result = f"{seconds:.1f} s, {gates_on(workers) - gates} gate runs, {alone / seconds:.2f}x"
        target = (f"at least {TARGET}x", alone / seconds >= TARGET) if count == 4 else ()
        yield Figure(f"{changes} changes, a {options.seconds:g} s gate, workers: {count}", result, *target)
    for name, total in cpu_seconds(cluster, workers).items():
        yield Figure(f"CPU for each change: {name}", f"{(total - cpu[name]) / changes * 1000:.0f} ms")
    # The first check on a machine makes this folder.
    ran_one = (cluster.folder / "owner/check-slots").exists()
    yield Figure("Gate runs on the owner", "some" if ran_one else "none", "none", not ran_one)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=48)
    parser.add_argument("--seconds", type=float, default=5, help="that a gate waits")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f}\n\n{HEADING}", flush=True)
    missed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer(respond) as server,
        Cluster(Path(folder).resolve(), server) as cluster,
    ):
        for figure in measure(cluster, options):
            missed |= figure.met is False
            print(figure, flush=True)
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.2f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
