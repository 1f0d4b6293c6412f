"""Starts the sandbox: loads both languages, confines the process, and only then reads a script."""

import gc
import json
import os
import signal
import sys
import time

from sandbox_worker import channel
from sandbox_worker.confinement import confine_worker
from sandbox_worker.javascript import hooks
from sandbox_worker.javascript.script import JavaScript
from sandbox_worker.ledger import Limits
from sandbox_worker.python.script import PythonScript
from sandbox_worker.session import Session


def _say_last_words(session: Session) -> None:
    """The host asks where the script is before it kills the sandbox."""
    session.give_up_if_on_a_line()
    # It was between two promise jobs, so catch it within one.
    hooks.while_running.append(session.give_up_if_on_a_line)


def main(limits_json: str) -> None:
    limits = Limits(**json.loads(limits_json))
    os.environ.clear()
    os.environ["TZ"] = "UTC0"
    # A library that prints must not reach the protocol.
    sys.stdout = None
    session = Session(limits, {"javascript": JavaScript(limits).new_script, "python": PythonScript})
    if sys.platform == "win32":
        from sandbox_worker.confinement.windows import signal_when_asked

        signal.signal(signal.SIGBREAK, lambda *_: _say_last_words(session))
        signal_when_asked(signal.SIGBREAK)
    else:
        time.tzset()
        signal.signal(signal.SIGUSR1, lambda *_: _say_last_words(session))
    # Later collections then visit only what scripts made.
    gc.freeze()
    channel.send(json.dumps({"layers": confine_worker(limits.memory_bytes)}).encode())
    try:
        session.serve()
    except MemoryError:
        channel.give_up("memory", None)
    os._exit(0)
