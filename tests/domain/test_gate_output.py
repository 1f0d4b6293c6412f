import subprocess
import sys

import pytest

from mcp_workflows.domain.gate_output import brief_failure, telling_lines


@pytest.mark.parametrize("flags", [[], ["-q"], ["-q", "--tb=no"]])
def test_real_pytest_output_gives_its_error(tmp_path, flags):
    source = "def test_a(): pass\ndef test_b():\n    print('noise\\n' * 500)\n    assert 1 + 1 == 3\n"
    (tmp_path / "test_x.py").write_text(source, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", *flags]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8").stdout
    message = f"The gate `cd x &&\npytest` rejected the work. It exited with code 1:\n{output}"
    expected = "The gate exited with code 1: FAILED test_x.py::test_b - assert (1 + 1) == 3"
    assert brief_failure(message) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("..F [100%]\nE   KeyError: 'id'\nFAILED t.py::test_a_long_name - KeyE...", "KeyError: 'id'"),
        (
            "> test\n\x1b[31mnot ok 1 - adds\x1b[0m\n  TypeError: f is not a function\n  at x",
            "TypeError: f is",
        ),
        ("Compiling a\nerror[E0308]: mismatched types\n --> a.rs:1:1", "error[E0308]: mismatched types"),
        ("--- FAIL: TestA (0.00s)\n    a_test.go:9: got 1, want 2\nFAIL", "a_test.go:9: got 1, want 2"),
        ("a.ts(1,7): error TS2322: Type 'string' is not", "a.ts(1,7): error TS2322"),
        ("10%\r100%\nbash: line 1: pytets: command not found", "bash: line 1: pytets"),
        ("Failed example:\n    area(2)\nExpected:\n    4\nGot:\n    5", "Failed example: area(2)"),
        ("a\nb\nc\nd\n....\n", "b"),
    ],
)
def test_the_error_is_found_among_progress(output, expected):
    assert telling_lines(output)[0].startswith(expected)


def test_a_silent_gate_says_so_and_other_messages_stay():
    silent = "The gate `false` rejected the work. It timed out:\n"
    assert brief_failure(silent) == "The gate timed out and printed nothing."
    assert brief_failure("The model refused.") == "The model refused."
