"""The peer, `@tintinweb/pi-subagents`, in one Node process that stays warm. It is timed from within."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.benchmarks.server import scrubbed

_RUNTIME = Path(__file__).parents[2] / ".tools/peer/node_modules/@tintinweb/pi-subagents/dist/workflow"


@contextmanager
def peer():
    """Gives a function that runs a script, and tells its `seconds` and those to its `first_call`."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["node", Path(__file__).with_suffix(".mjs"), _RUNTIME, folder]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=scrubbed(folder), text=True) as node:

            def run(calls, **options):
                print(json.dumps(options), file=node.stdin, flush=True)
                outcome = json.loads(node.stdout.readline())
                assert (outcome["status"], outcome["calls"]) == ("completed", calls), outcome
                return outcome

            yield run
