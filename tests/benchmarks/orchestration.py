"""What the runner itself costs: agents are on `mock`, with the journal and confinement on.

Things that are compared take turns, so that a change in the machine's load touches both.
"""

import shutil
import subprocess
import sys
import time
from statistics import mean, median

from tests.benchmarks.figures import Figure, duration, quick, ratio, small
from tests.benchmarks.server import completed, peak_memory, scrubbed, serving

WARM_UPS = 3
SAMPLES = 9
SLOTS = 16

# A pipeline takes at most 4,096 items, so a larger run is several of them at once.
_WORK = """\
export const meta = { name: 'benchmark', description: 'Audit, then verify' }
const files = batch => Array.from({ length: 500 }, (_, index) => `src/${batch}/file-${index}.py`)
const verdicts = await Promise.all(Array.from({ length: args.calls / 1000 }, (_, batch) =>
  pipeline(files(batch),
    file => agent(`Find bugs in ${file}`, { label: file }),
    (found, file) => agent(`Try to refute this about ${file}: ${found}`))))
"""
PIPELINE = _WORK + "return verdicts.flat().filter(Boolean).length"
# Keeps its sandbox alive to be measured.
_HELD_PIPELINE = _WORK + "await ask('Measured?')"


def _launch(calls, script=PIPELINE):
    return {"script": script, "args": {"calls": calls}, "concurrency": SLOTS}


def _medians(sample, count=SAMPLES, warm_ups=WARM_UPS):
    samples = [sample() for _ in range(warm_ups + count)][warm_ups:]
    return [median(column) for column in zip(*samples, strict=True)]


def pipeline():
    """a 500 x 2 pipeline"""
    with serving() as server:
        (seconds,) = _medians(lambda: [server.run(1000, **_launch(1000)).seconds], count=21)
    yield Figure("500 x 2 pipeline, launch request to reply", duration(seconds))


def scaling():
    """time and memory of 10,000 calls against 1,000"""
    with serving() as server:

        def seconds(calls):
            return server.run(calls, **_launch(calls)).seconds

        # Ten short runs meet as many of a shared host's slow moments as one long run does.
        few, many = _medians(lambda: (mean(seconds(1000) for _ in range(10)), seconds(10_000)), 5, warm_ups=1)
    yield ratio("10,000 calls against 1,000: time", many, "against", few, 12)
    few, many = _peaks(1000), _peaks(10_000)
    yield small("10,000 calls against 1,000: growth of memory", sum(many) - sum(few), 50)
    yield small("A sandbox, 500 calls open", few[1], 25)
    yield Figure("A sandbox, 5,000 calls open", f"{many[1] / 1e6:.1f} MB")


def _peaks(calls):
    """The peak memory of a new server and of its run's sandbox."""
    with serving() as server:
        server.rest()
        held = server.call("workflow", wait=True, **_launch(calls, _HELD_PIPELINE))
        assert "Measured?" in held.text, held.text
        sandbox = max(map(peak_memory, server.process.children()))
        server.call("workflow_stop", run_id=held.run_id, answer="Yes")
        completed(server.call("workflow_status", run_id=held.run_id, wait_seconds=60), calls)
        return peak_memory(server.process), sandbox


def startup():
    """process start to tools/list, against importing the mcp SDK"""

    def sample():
        with serving() as server:
            ours = server.listed_at - server.started_at
        began = time.time()
        command = [sys.executable, "-c", "import mcp, time; print(time.time())"]
        return ours, float(subprocess.check_output(command, env=scrubbed(server.home))) - began

    ours, bare = _medians(sample, warm_ups=1)
    yield ratio("Process start to `tools/list`", ours, "`import mcp`", bare, 1.25)


def status():
    """workflow_status, asked again and again during a run of 10,000 calls"""
    with serving() as server:

        def sample():
            server.rest()
            replies = [server.call("workflow", **_launch(10_000))]
            while replies[-1].text.startswith("running"):
                time.sleep(0.01)
                replies.append(server.call("workflow_status", run_id=replies[0].run_id))
            completed(replies[-1], 10_000)
            waits = [reply.seconds for reply in replies[1:]]
            return median(waits), max(waits)

        usual, slowest = _medians(sample, count=5, warm_ups=1)
    yield quick("`workflow_status` during 10,000 calls: median", usual, 50)
    yield quick("`workflow_status` during 10,000 calls: slowest", slowest, 50)


def listing():
    """listing 1,000 stored runs"""
    with serving() as server:
        for _ in range(1000):
            completed(server.call("workflow", script="return await agent('Hello')", wait=True), 1)
        server.rest()
        replies = [server.call("workflow_status") for _ in range(SAMPLES)]
    assert all(reply.text.startswith("1,000 runs") for reply in replies), replies[0].text
    yield quick("Listing 1,000 stored runs, the first time", replies[0].seconds, 200)
    yield Figure("Listing them again", duration(median(reply.seconds for reply in replies[1:])))


def stored():
    """the first status of a stored run of 100,000 calls, in a new server"""
    with serving() as owner:
        run_id = owner.run(100_000, **_launch(100_000)).run_id
        owner.rest()

        def sample():
            with serving() as server:
                shutil.copytree(owner.journal(run_id).parent, server.journal(run_id).parent)
                server.rest()
                reply = server.call("workflow_status", run_id=run_id)
            completed(reply, 100_000)
            return (reply.seconds,)

        (seconds,) = _medians(sample, count=3, warm_ups=0)
    yield quick("First status of a stored run of 100,000 calls", seconds, 300)


def resume():
    """resuming 1,000 finished calls, against running them"""
    with serving() as server:

        def sample():
            first = server.run(1000, **_launch(1000))
            again = server.run(1000, resume_from_run_id=first.run_id)
            assert "1,000 calls reused" in again.text, again.text
            return again.seconds, first.seconds

        resumed, ran = _medians(sample)
    yield ratio("Resume of 1,000 finished calls", resumed, "running them", ran, 1)
