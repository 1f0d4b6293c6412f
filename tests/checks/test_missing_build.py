"""A gate that runs less on a commit than in the user's checkout says so, and names `setup`."""

import pytest

from tests.support.model_server import ModelServer
from tests.support.repository import make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

TESTS = "python3 -m unittest"
SUITE = """import os, unittest
class T(unittest.TestCase):
    def test_plain(self): pass
    @unittest.skipUnless(os.path.exists("fast.so"), "not built")
    def test_fast(self): pass
"""
WORK = {"new.txt": ""}


@pytest.fixture
def built(court):
    court.start({"test_a.py": SUITE, ".gitignore": "*.so\n"})
    write_files(court.project, {"fast.so": ""})
    return court


@pytest.mark.parametrize("check", [TESTS, "test -f fast.so"])
async def test_a_missing_build_gives_no_verdict(built, check):
    judgement = await built.verdict(check, WORK)
    assert judgement.outcome == "unjudged"
    assert "such as fast.so. Give `setup`" in judgement.message


async def test_with_a_setup_all_tests_run(built):
    judgement = await built.verdict(TESTS, WORK, setup="touch fast.so")
    assert (judgement.outcome, judgement.result.passed) == ("passed", 2)


async def test_an_ignored_file_that_the_check_does_not_use_is_no_matter(built):
    (built.project / "fast.so").rename(built.project / "other.so")
    write_files(built.project, {"test_copy.py": SUITE, ".git/info/exclude": "test_copy.py"})
    assert (await built.verdict(TESTS, WORK)).outcome == "passed"


@pytest.mark.parametrize(
    "call", ["agent('Fix.', {isolation: 'worktree', gate})", "change('Fix.', {name: 'a', into: 'out', gate})"]
)
async def test_it_is_found_before_anything_is_spent(workflows, call):
    make_repository(workflows.project, {".gitignore": "*.so\n"})
    write_files(workflows.project, {"fast.so": ""})
    with ModelServer(lambda _: "Done.") as model:
        workflows.use(model)
        outcome = await workflows.run(f"const gate = 'test -f fast.so'; return await {call}", access="write")
    assert model.requests == []
    assert "Give `setup`" in outcome.report
