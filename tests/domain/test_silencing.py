import pytest

from mcp_workflows.domain.file_kinds import scripts_run_by
from mcp_workflows.domain.silencing import silenced_in


def diff(file, *lines):
    head = f"diff --git a/{file} b/{file}\nindex 1..2\n--- a/{file}\n+++ b/{file}\n@@ -7,2 +7,3 @@ def f\n"
    return head + "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("a.py", "x = f() # type: ignore[misc]"),
        ("a.py", "def f(x: dict[str, typing.Any]):"),
        ("a.py", "# mypy: ignore-errors"),
        ("a.py", "y = cast(int, x)"),
        ("a.ts", "const x = y as any"),
        ("a.tsx", "function f(x: any) {"),
        ("a.js", "// eslint-disable-next-line"),
        ("a.rs", "#[allow(dead_code)]"),
    ],
)
def test_an_added_marker_is_found_at_its_line(file, line):
    [found] = silenced_in(diff("b.py", "+pass") + diff(file, " same", "-gone", f"+{line}"))
    assert (found.file, found.line, found.text) == (file, 8, line)


@pytest.mark.parametrize(
    ("file", "lines"),
    [
        ("a.py", ["-x = f()  # type: ignore", "+y = f()  # type: ignore"]),
        ("a.py", ["+from typing import List, Any"]),
        ("a.py", ["+ok = any(xs)"]),
        ("a.ts", ["+// Note: any value will do"]),
        ("a.md", ["+Never write # type: ignore"]),
    ],
)
def test_what_silences_nothing_new_is_not_counted(file, lines):
    assert silenced_in(diff(file, *lines)) == []


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("./grade.sh src/app.py", "grade.sh"),
        ("cd . && N=3 .venv/bin/python -B bench.py src/app.py", "bench.py"),
        ("uv run python -m tools.bench src/app.py", "tools/bench.py"),
    ],
)
def test_a_command_runs_its_script_and_not_its_arguments(command, script):
    assert scripts_run_by(command) & {script, "src/app.py"} == {script}
