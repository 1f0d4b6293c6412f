"""The command line as a user runs it, and jobs that must work wherever it runs."""

import json
import subprocess

from tests.support.client import COMMAND
from tests.support.model_server import Answer


def command(place, *arguments, before=()):
    """What it prints with `--json`. `before` goes in front of the command."""
    done = subprocess.run(
        [*before, COMMAND, *arguments, "--json"],
        cwd=place.project,
        env=place.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.stdout.startswith("{") and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def run_script(place, source, *flags, before=()):
    script = place.user / "script.js"
    script.write_text(source, encoding="utf-8")
    return command(place, "run", str(script), *flags, before=before)


def check_that_reviews_work(place, model, before=()):
    """At read access, `code-review` sees the diff and `fan-out-audit` finds the files."""
    model.respond = lambda request: Answer(value={"couldRead": True, "findings": []})
    script = """return [
      await workflow('code-review', {effort: 'low'}),
      await workflow('fan-out-audit', {paths: ['café.py']}),
    ]"""

    run = run_script(place, script, before=before)

    assert run["status"] == "completed" and run["result"][0]["complete"], run
    assert "+price = 'é' / 0" in model.requests[0].first_prompt
    assert "café.py" in model.requests[-1].first_prompt and "+price" not in model.requests[-1].first_prompt
