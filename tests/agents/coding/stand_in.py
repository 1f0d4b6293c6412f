"""Plays a coding agent from a list of steps. Usage: stand_in.py STEPS_FILE LOG_FILE [ARGUMENT...].

An object is printed, "read" takes one message and logs it, and other text is run by the shell.
"""

import json
import subprocess
import sys
from pathlib import Path

with Path(sys.argv[2]).open("w", buffering=1) as log:
    print(json.dumps(sys.argv[3:]), file=log)
    for step in json.loads(Path(sys.argv[1]).read_text()):
        if step == "read":
            log.write(sys.stdin.readline())
        elif isinstance(step, dict):
            print(json.dumps(step), flush=True)
        else:
            subprocess.run(step, shell=True, stdin=subprocess.DEVNULL)
