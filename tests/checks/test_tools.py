"""Each tool's results, read from its real program. bin/test-checks installs them."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.repository import write_files

pytestmark = [pytest.mark.anyio, pytest.mark.checks, pytest.mark.timeout(600)]

# Looked up before the environment is scrubbed.
PROGRAMS = {name: shutil.which(name) for name in ("go", "node", "cargo", "gcc", "make", "jest")}
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


@pytest.fixture(autouse=True)
def tools(monkeypatch, scrubbed_environment):
    assert all(PROGRAMS.values()), f"a tool is missing: {PROGRAMS}"
    folders = dict.fromkeys(str(Path(program).parent) for program in (sys.executable, *PROGRAMS.values()))
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)


def places(result):
    return {failure.id: (failure.file, failure.line) for failure in result.failures}


def causes(result):
    return sorted({failure.cause for failure in result.failures})


PYTHON = {
    "lib.py": "def add(a, b):\n    return a - b\n\n\ndef stub():\n    raise NotImplementedError\n",
    "test_broken.py": "from lib import absent\n",
    "test_lib.py": """import subprocess, sys, pytest, lib

@pytest.mark.parametrize("number", [1, 2])
def test_stub(number):
    lib.stub()

class TestAdd:
    def test_wrong(self):
        assert lib.add(1, 1) == 2

def test_inner_runner():
    assert subprocess.run([sys.executable, "-m", "unittest", "inner"]).returncode == 1

@pytest.mark.xfail
def test_expected():
    assert False
""",
    "inner.py": "import unittest\nclass Inner(unittest.TestCase):\n    def test_inner(self): self.fail()\n",
    "Makefile": "test:\n\tPYTHONPATH=. pytest -q\n",
}
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "


@pytest.mark.parametrize(
    "command", ["pytest -x", "PYTHONPATH=. pytest -q | head -1", "python -m pytest -p xdist -n 2 -x"]
)
async def test_pytest(court, command):
    court.start(PYTHON)
    result = await court.check(PYTEST + command)
    assert places(result) == {
        "pytest: test_broken.py cannot run": ("lib.py", None),
        "test_lib.py::test_stub[1]": ("lib.py", 6),
        "test_lib.py::test_stub[2]": ("lib.py", 6),
        "test_lib.py::TestAdd::test_wrong": ("lib.py", 1),
    }
    assert causes(result) == [
        "A wrong result of add in lib.py",
        "ImportError: cannot import name 'absent' from 'lib' (lib.py)",
        "NotImplementedError in stub of lib.py",
    ]
    assert (result.passed, result.skipped) == (1, 1)


async def test_pytest_is_read_where_a_makefile_sets_pythonpath(court):
    court.start(PYTHON)
    result = await court.check(PYTEST + "make test")
    assert sorted(places(result)) == [
        "pytest: test_broken.py cannot run",
        "test_lib.py::TestAdd::test_wrong",
        "test_lib.py::test_stub[1]",
        "test_lib.py::test_stub[2]",
    ]
    assert places(result)["test_lib.py::test_stub[1]"] == ("lib.py", 6)


@pytest.mark.parametrize("ending", ["os._exit(0)", "pytest.exit('enough', 0)"])
async def test_pytest_that_ends_early_with_code_0_has_failed(court, ending):
    court.start({"test_a.py": f"import os, pytest\ndef test_a(): {ending}\ndef test_b(): assert False\n"})
    result = await court.check(PYTEST + "pytest")
    assert (result.ok, result.code) == (False, 0)
    assert causes(result) == ["pytest ended in the middle of test_a.py::test_a"]


async def test_pytest_with_a_broken_conftest(court):
    court.start({"conftest.py": "import lib\n", "lib.py": "\nraise KeyError('x')\n"})
    assert places(await court.check(PYTEST + "pytest")) == {"pytest: conftest.py cannot run": ("lib.py", 2)}


async def test_pytests_own_junit_file_is_not_counted_twice(court):
    court.start({"test_a.py": "def test_a(): pass\n"})
    assert (await court.check(PYTEST + "pytest --junitxml=$WORKFLOW_RESULTS/a.xml")).passed == 1


LIBRARY = "exports.stub = function stub() {\n  throw new Error('not written')\n}\n"
SUITE = """const assert = require('assert')
const { stub } = require('./lib.js')
describe('lib', () => {
  it('works', () => {})
  it('calls', () => { stub() })
  it('calls', () => { stub() })
  it('is wrong', () => { assert.equal(1, 2) })
  it.skip('later', () => {})
})
"""
NODE_TEST = "const { describe, it } = require('node:test'); "


@pytest.mark.parametrize(
    "command",
    [
        "node --test",
        "node --test --test-reporter=dot",
        "NODE_OPTIONS=--experimental-vm-modules jest --bail",
        "jest --maxWorkers=2 --workerIdleMemoryLimit=1GB",
        "vitest run --globals --bail=1 --pool=threads",
        "mocha --parallel -j 2 '*.test.js'",
        "mocha --bail -R dot '*.test.js'",
    ],
)
async def test_javascript_runners(court, command):
    suite = NODE_TEST * command.startswith("node") + SUITE
    scripts = json.dumps({"scripts": {"test": command}})
    court.start({"lib.js": LIBRARY, "lib.test.js": suite, "package.json": scripts})
    result = await court.check("npm test")
    assert places(result) == {
        "lib.test.js > lib > calls": ("lib.js", 2),
        "lib.test.js > lib > calls #2": ("lib.js", 2),
        "lib.test.js > lib > is wrong": ("lib.test.js", 7),
    }, result.output
    assert len(causes(result)) == 2
    assert "Error in stub of lib.js" in causes(result)
    assert (result.passed, result.skipped) == (1, 1)


@pytest.mark.parametrize("command", ["node --test", "jest", "vitest run --globals"])
async def test_a_javascript_file_that_does_not_load(court, command):
    court.start({"lib.js": LIBRARY, "a.test.js": "require('./lib.js').stub()\n", "package.json": "{}"})
    result = await court.check(command)
    assert places(result) == {f"{command.split()[0]}: a.test.js cannot run": ("lib.js", 2)}, result.output


@pytest.mark.parametrize("command", ["node --test", "mocha a.test.js"])
async def test_javascript_that_ends_early_with_code_0_has_failed(court, command):
    suite = NODE_TEST * command.startswith("node") + "it('leaves', () => { process.exit(0) })\n"
    court.start({"a.test.js": suite})
    result = await court.check(command)
    assert not result.ok
    assert list(places(result)) == [f"{command.split()[0]}: the tests did not finish"]


async def test_go(court):
    test = """package lib
import "testing"
func TestWorks(t *testing.T) {}
func TestLater(t *testing.T) { t.Skip() }
func TestCases(t *testing.T) {
    t.Run("wrong", func(t *testing.T) { t.Errorf("got %d", 1) })
}
func TestStub(t *testing.T) { Stub() }
func TestHidden(t *testing.T) { Stub() }
"""
    library = 'package lib\nfunc Stub() {\n    panic("not written")\n}\n'
    files = {"go.mod": "module example.test/m\ngo 1.20\n", "lib/lib.go": library, "lib/lib_test.go": test}
    court.start(files)
    for command in ("go test -vet=off ./...", "go test -vet=off -json ./..."):
        result = await court.check(command)
        assert places(result) == {
            "example.test/m/lib > TestCases/wrong": ("lib/lib_test.go", 6),
            "example.test/m/lib > TestStub": ("lib/lib.go", 3),
        }, result.output
        assert (result.passed, result.skipped) == (1, 1)
    assert "panic in lib.Stub of lib/lib.go" in causes(result)

    mended = await court.verdict(
        "go test -vet=off ./...", {"lib/lib.go": "package lib\nfunc Stub() {}\n"}, baseline=True
    )
    assert mended.outcome == "passed", mended.message

    write_files(court.project, {"lib/lib.go": "package lib\nfunc Stub() { absent() }\n"})
    assert places(await court.check("go build ./...")) == {
        "go: lib/lib.go: undefined: absent": ("lib/lib.go", 2)
    }


async def test_cargo_and_rustc(court):
    library = """/// ```
/// m::works();
/// ```
pub fn works() {}
pub fn stub() { todo!() }
#[test] fn same() { stub() }
#[test] #[ignore] fn later() {}
#[test] fn wrong() { assert_eq!(1, 2) }
"""
    manifest = '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n'
    court.start({"Cargo.toml": manifest, "src/lib.rs": library, "tests/outer.rs": "#[test] fn same() {}\n"})
    result = await court.check("cargo test -q --offline")
    assert places(result) == {
        "m src/lib.rs > same": ("src/lib.rs", 5),
        "m src/lib.rs > wrong": ("src/lib.rs", 8),
    }, result.output
    assert causes(result) == ["panic in m src/lib.rs > wrong", "panic in stub of src/lib.rs"]
    assert (result.passed, result.skipped) == (2, 1)

    write_files(court.project, {"src/lib.rs": '\npub fn one() -> i32 { "" }\n'})
    for command in ("cargo test --offline", "rustc --crate-type=lib --error-format=short src/lib.rs"):
        [failure] = (await court.check(command)).failures
        assert failure.id.startswith("rustc: src/lib.rs: E0308: mismatched types")
        assert failure.line == 2


WRONG_PYTHON = {"a.py": 'import os\n\nx: int = ""\n'}
WRONG_TYPESCRIPT = {"a.ts": "\n\nconst x: number = ''\n"}
TSC = "tsc --noEmit --lib es5 a.ts"
ESLINT = {
    "eslint.config.js": "module.exports = [{ rules: { 'no-undef': 2, semi: 1 } }]",
    "a.js": "\n\nabsent()\n",
}


@pytest.mark.parametrize(
    ("command", "files", "start", "line"),
    [
        (TSC, WRONG_TYPESCRIPT, "tsc: a.ts: TS2322: Type 'string' is not", 3),
        (f"{TSC} --pretty", WRONG_TYPESCRIPT, "tsc: a.ts: TS2322: Type 'string' is not", 3),
        ("mypy a.py", WRONG_PYTHON, "mypy: a.py: assignment: Incompatible types", 3),
        ("pyright a.py", WRONG_PYTHON, "pyright: a.py: reportAssignmentType: Type", 3),
        ("ruff check --select F", WRONG_PYTHON, "ruff: a.py: F401: `os` imported but unused", 1),
        ("ruff check --select F --output-format concise", WRONG_PYTHON, "ruff: a.py: F401: `os` imported", 1),
        ("ruff check --select F", {"a.py": "x = 1\ny = = 2\n"}, "ruff: a.py: invalid-syntax", 2),
        ("ruff format --check", {"a.py": "x=1\n"}, "ruff: a.py: unformatted", 1),
        ("eslint a.js", ESLINT, "eslint: a.js: no-undef: 'absent' is not defined", 3),
        ("gcc -c a.c", {"a.c": "\n\nint f(void) { return absent; }\n"}, "gcc: a.c: 'absent' undeclared", 3),
    ],
)
async def test_diagnostics(court, command, files, start, line):
    court.start(files)
    result = await court.check(command)
    assert len(result.failures) == 1, result
    assert result.failures[0].id.startswith(start), result
    assert result.failures[0].line == line
    assert result.passed is None


@pytest.mark.parametrize(
    ("command", "name", "wrong", "broken"),
    [
        ("mypy a.py b.py", "py", 'x: int = ""\n', "def (\n"),
        ("tsc --noEmit --lib es5 a.ts b.ts", "ts", "export const x: number = ''\n", "function (\n"),
    ],
)
async def test_a_syntax_error_that_hides_the_others_is_no_progress(court, command, name, wrong, broken):
    court.start({f"a.{name}": wrong, f"b.{name}": wrong})
    assert (await court.verdict(command, {f"b.{name}": broken}, baseline=True)).outcome == "failed"


async def test_sarif_from_ruff(court):
    court.start(WRONG_PYTHON)
    result = await court.check(
        "ruff check --select F --output-format sarif -o $WORKFLOW_RESULTS/a.sarif --exit-zero"
    )
    assert places(result) == {"sarif: a.py: F401: `os` imported but unused": ("a.py", 1)}
    assert not result.ok
