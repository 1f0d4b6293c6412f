"""Where commands cannot be confined, the built-in workflows still work in full at `read`."""

import json
import os
import subprocess
import sys

import pytest

from tests.saved_workflows.scripted import by_prompt, review
from tests.support.kernels import lacking
from tests.support.model_server import ModelServer
from tests.support.repository import write_files

ROW = {"file": "a.py", "line": 1, "quote": "return n / 0", "note": ""}
ANSWERS = {
    "2\t+    return n / 0": review(),
    "Audit the file": {"couldRead": True, "findings": []},
    "instance of: invented": {"rows": [ROW, ROW | {"file": "invented.py"}], "searchedAll": True},
    "find every instance": {"rows": [ROW], "searchedAll": True},
}


@pytest.mark.needs("linux")
@pytest.mark.parametrize(
    ("name", "args", "key", "expected"),
    [
        ("structured-findings", {"paths": ["."], "find": "invented"}, "rows", [ROW | {"line": 2}]),
        ("code-review", {"effort": "low"}, "reviewed", ["a.py"]),
        ("fan-out-audit", {}, "audited", ["a.py", "src/b.py"]),
        ("structured-findings", {"paths": ["."]}, "rows", [ROW | {"line": 2}]),
    ],
)
def test_it_completes_without_landlock(project, name, args, key, expected):
    write_files(project, {"a.py": "def half(n):\n    return n / 0\n"})
    command = [sys.executable, "-m", "mcp_workflows", "run", name, "--json", "--args", json.dumps(args)]
    with ModelServer(by_prompt(ANSWERS)) as server:
        environment = os.environ | server.environment()
        done = subprocess.run(
            [*lacking("landlock"), *command], cwd=project, env=environment, capture_output=True
        )
    assert done.returncode == (3 if "find" in args else 0), done
    result = json.loads(done.stdout)["result"]
    assert (result["complete"], result[key]) == ("find" not in args, expected)
