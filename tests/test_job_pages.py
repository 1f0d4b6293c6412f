"""The pages of the main jobs, followed from top to bottom in the demo's project, on a scripted model."""

import re

import pytest

from tests.saved_workflows.scripted import account, answer, commit, crew, review, verdict
from tests.support.demo_project import FAILING, FIXES, fix_causes
from tests.support.manual import JOB_PAGES, Run, bash, blocks_of, missing_lines
from tests.support.model_server import ModelServer
from tests.support.repository import git, make_repository

pytestmark = [pytest.mark.manual, pytest.mark.needs("bash", "confinement"), pytest.mark.timeout(900)]

FIX_ALL, FEATURE, MIGRATE, REVIEW = JOB_PAGES


def follow(page, project, respond):
    printed = ""
    with ModelServer(respond) as server:
        for block in blocks_of(page):
            if block.run is not Run.JOB:
                continue
            commands, _, shown = block.text.removeprefix("$ ").partition("\n")
            if block.language != "console":
                commands, shown = (block.text, "") if block.language == "sh" else ("", block.text)
            if commands:
                done = bash(commands, project, server.environment())
                assert done.returncode == 0, done
                printed = done.stdout
            assert missing_lines(shown, printed) == [], printed


def passes_in_a_fresh_clone(project, branch):
    git(project.parent, "clone", "--quiet", f"--branch={branch}", project, "clone")
    return bash("python -m unittest", project.parent / "clone", {}).returncode == 0


@pytest.mark.parametrize("page", ["README.md", FIX_ALL])
def test_make_a_check_pass(project, page):
    make_repository(project, FAILING)
    follow(page, project, crew(fix_causes))
    assert passes_in_a_fresh_clone(project, "green")


def test_build_a_feature(project):
    def write(request):
        task = request.first_prompt.rpartition("Your part:")[2]
        files = {"plainer": "tax", "an invoice": "invoice", "each country": "rates", "Show": "receipt"}
        name = next((name for words, name in files.items() if words in task), "tax")
        return {f"{name}.py": FAILING.get(f"{name}.py", "") + f"RATE = 20  # {len(task)}\n"}

    parts = [
        {"id": "tax", "task": "Add the tax.", "done": "It is tested.", "after": []},
        {"id": "receipt", "task": "Show the tax.", "done": "It is tested.", "after": ["tax"]},
    ]
    others = {
        "split what it still lacks": {"parts": parts},
        "Compare it with the spec": {"parts": [], "met": True},
        "Choose the best": lambda request: {
            "reason": "It is the plainest.",
            "best": re.search(r'<attempt name="([^"]+)', request.last_prompt)[1],
        },
    }
    make_repository(project, FAILING | FIXES)
    follow(FEATURE, project, crew(write, others=others))
    assert git(project, "rev-list", "--count", "main..tax") == "5"
    assert passes_in_a_fresh_clone(project, "tax")


def test_migrate(project):
    def annotate(request):
        file = re.search(r"Your item: (\S+)", request.first_prompt)[1]
        return {file: FIXES[file].replace("(cents)", "(cents: int)")}

    make_repository(project, FAILING | FIXES)
    follow(MIGRATE, project, crew(annotate, others={"what no item covered": []}))
    assert git(project, "diff", "--name-only", "main", "hints").split() == ["discounts.py", "prices.py"]
    assert passes_in_a_fresh_clone(project, "hints")


def test_review(project):
    bug = (2, "high", "An order of exactly 20.00 gets no discount")
    others = {
        "angle is logic": review(bug, file="discounts.py"),
        "angle is": review(),
        "": answer(verdict("confirmed")),
    }
    make_repository(project, FAILING | FIXES)
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"discounts.py": FIXES["discounts.py"].replace(">=", ">")})
    others_answer = crew(lambda _: {"discounts.py": FIXES["discounts.py"]}, others=others)
    fixed = answer(account(said={"finding1": {"note": "It now includes 20.00.", "fixed": True}}))
    follow(REVIEW, project, lambda request: fixed if request.after_tool else others_answer(request))
    [fixes] = git(project, "branch", "--list", "--format=%(refname:short)", "mcp-workflows/*").split()
    assert git(project, "diff", "main", fixes) == ""
