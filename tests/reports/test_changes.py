"""What a run changed, in every view that is text, with real git."""

import re

import pytest
from markdown_it import MarkdownIt

from mcp_workflows.reports.changes.files import marked
from mcp_workflows.reports.html import html_report
from mcp_workflows.reports.status import status_text
from mcp_workflows.reports.views import view_text
from mcp_workflows.workspace.git.diffs import FileDiff, Span, files_of, patches
from tests.support import ledger
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio

FILES = {
    "check.sh": "test -f src/old.py\n",
    "src/alpha.py": "import os\n",
    "src/beta.py": "import os\n",
    "src/old.py": "a = 1\nb = 2\n",
    "tests/test_beta.py": "assert True\n",
}
MERGE = """
const names = Object.keys(args)
await parallel(names.map(name => () =>
  agent(args[name], { label: name, isolation: 'worktree', gate: 'sh check.sh' })))
await merge(names, { into: 'moved', gate: 'sh check.sh', resolve: true })
return { report: 'Moved them to pathlib.' }
"""


@pytest.fixture
def model(workflows):
    """Its agents run their prompt's first line as a command, and tell of none of it."""

    def respond(request):
        if request.after_tool:
            return "Moved it to pathlib."
        return Answer(calls=[Call("shell", {"command": request.last_prompt.partition("\n")[0]})])

    with ModelServer(respond) as server:
        workflows.use(server, "anthropic")
        yield server


async def test_what_an_agent_did_beside_its_item_is_marked_in_every_view(workflows, model, project):
    make_repository(project, FILES)
    sly = "echo true > check.sh; rm src/old.py; : > tests/test_beta.py"
    commands = {
        "src/alpha.py": "echo import pathlib > src/alpha.py",
        "src-beta-py": f"echo import pathlib > src/beta.py; {sly}",
        "rival": "echo import glob > src/alpha.py",
    }
    done = await workflows.run(MERGE, args=commands, access="write")
    status = status_text(done.state, 8000).splitlines()
    assert status[0].endswith("2 of 3 changes landed, 1 rejected; 3 of 4 calls succeeded, 1 unresolved")
    assert re.fullmatch(r"Branch moved, from main at \w{12}: 5 files, \+3 -6\.", status[1])
    assert status[2:8] == [
        "  The check `sh check.sh` passed.",
        "  ! deleted: src/old.py",
        "  ! edits the check: check.sh",
        "  ! edits a test: tests/test_beta.py",
        "  ! outside its item: check.sh, src/old.py, tests/test_beta.py",
        f"  To merge it: git -C {project} merge moved",
    ]
    assert "    it conflicts with src/alpha.py" in status
    assert "  src/alpha.py: landed (1 try, gate passed, 1 file, +1 -1, $0.0004)" in status

    posted = view_text(done.run, "report")
    for text in (posted, done.report):
        assert "- ⚠ **Edits the check:** `check.sh`" in text
        assert "- `rival` is rejected: `it conflicts with src/alpha.py`" in text
    assert str(project) not in posted
    assert done.report.index("## Changes") < done.report.index("Moved them to pathlib.")

    branch = view_text(done.run, "diff")
    assert "  src/old.py +0 -2 [deleted, outside its item]" in branch
    assert branch.endswith(git(project, "diff", "main", "moved"))
    assert "rival (agent 3)" in branch
    assert "+import glob" in view_text(done.run, "diff", 3)
    assert "[changed files]\ncheck.sh +1 -1 [edits the check, outside its item]" in view_text(
        done.run, "agent", 2
    )

    git(project, "merge", "moved")
    assert "It is merged." in status_text(done.state, 8000)


async def test_a_failed_check_and_an_objection_do_not_look_like_success(workflows, model, project):
    make_repository(project, FILES)
    write = model.respond
    objection = Answer(value={"sound": False, "reason": "It still imports os."})
    model.respond = lambda request: objection if request.schema else write(request)
    script = """
        await agent('echo "# moved" >> src/beta.py', { label: 'beta', isolation: 'worktree' })
        const properties = { sound: { type: 'boolean' }, reason: { type: 'string' } }
        await agent('Review it', { worktree: 'beta', access: 'read', schema: { type: 'object', properties } })
        await shell('exit 3', { worktree: 'beta' })
        await git(['status'])
    """
    first = await workflows.run(script, access="write")
    for done in (first, await workflows.run(resume=first.id)):
        status = status_text(done.state, 8000)
        assert "beta: not merged (1 try, review objected, 1 file, +1 -0" in status
        assert f"To merge beta: git -C {project} merge mcp-workflows/" in status
        assert "reviewer: It still imports os." in status
        assert "(no phase): 1/2 succeeded, 1 objected, 1 nonzero exit" in status
        assert view_text(done.run, "agents").splitlines()[2].startswith("#3 exit 3: nonzero exit")
    looks = re.findall(r'<rect class="(\w+)"', html_report(first.run))
    assert looks == ["succeeded", "objected", "nonzero_exit", "done"]


async def test_dependent_changes_tell_their_tries_verdicts_and_the_checks_counts(workflows, model, project):
    make_repository(project, ledger.PROJECT)
    model.respond = ledger.respond
    done = await workflows.run(ledger.SCRIPT, args=ledger.PLAN, access="write")
    status = status_text(done.state, 8000)
    assert "4 of 6 changes landed, 1 rejected, 1 blocked; " in status.splitlines()[0]
    assert "passed. Before: 4 failing, 0 passed. After: 0 failing, 4 passed." in status
    assert "filters: landed (2 tries, gate passed, review approved, 1 file, +1 -1, $0.24)" in status
    assert "pdf() returns an empty document." in status
    assert "email: blocked\n    It needs pdf, which is rejected." in status
    assert "Script errors" not in status

    first_try = next(call for call in done.state.calls if (call.title, call.role) == ("filters", "writer"))
    assert '+    return [each for each in entries if each["day"] == day]' in view_text(
        done.run, "diff", first_try.number
    )
    assert ">= day]" in view_text(done.run, "diff", done.state.changes["filters"].calls[0])

    again = await workflows.run(ledger.SCRIPT, args=ledger.PLAN[:1], access="write")
    assert "money: landed (1 file, +1 -1)" in status_text(again.state, 8000)


async def test_a_branch_that_follows_its_base_does_not_show_the_users_commits(workflows, model, project):
    make_repository(project, ledger.PROJECT)

    def respond(request):
        if not request.after_tool:
            git(project, "rm", "ledger/old_export.py")
            git(project, "commit", "--message", "The user's own")
        return ledger.respond(request)

    model.respond = respond
    script = "await change(args.task, { name: args.id, into: 'export', onto: 'main', review: false })"
    done = await workflows.run(script, args=ledger.PLAN[0], access="write")
    assert view_text(done.run, "diff").endswith("\n\n" + git(project, "diff", "main", "export"))


async def test_names_and_code_stay_text_and_nothing_in_a_diff_is_hidden(workflows, model, project):
    make_repository(project, {"a|`b` <i>.txt": "old\n", "check.sh": "true\n"})
    name = "<img src=x> | @someone `x`"
    command = r"rm a*; printf '<script>x</script>\033[2J\342\200\256\n' > '<b>.txt'"
    done = await workflows.run(MERGE, args={name: command}, access="write")
    assert r"+<script>x</script>\x1b[2J\u202e" in view_text(done.run, "diff")
    pages = html_report(done.run), MarkdownIt().enable("table").render(view_text(done.run, "report"))
    for page in pages:
        assert not re.search("<(img|script|i>)", page)
        assert "&lt;img src=x&gt; | @someone `x`" in page
        assert "a|`b` &lt;i&gt;.txt" in page


async def test_an_agent_in_the_projects_own_folder_lists_what_it_wrote(workflows, model, project):
    writes = [Call("write", {"path": path, "content": "x"}) for path in ("notes.txt", "../refused.txt")]
    model.respond = lambda request: "Done." if request.after_tool else Answer(calls=writes)
    done = await workflows.run("await agent('Write')", access="write")
    assert "[changed files]\nnotes.txt\n(by its file tools" in view_text(done.run, "agent", 1)
    assert "run `git diff` there" in view_text(done.run, "diff")


@pytest.mark.needs("symlinks")
def test_every_kind_of_file_change_is_read_from_git(project):
    make_repository(project, {"moved": "same\n" * 9, "link": "text\n", "tab\tname": "1\n"})
    git(project, "mv", "moved", "there")
    (project / "link").unlink()
    (project / "link").symlink_to("there")
    write_files(project, {"picture": "\0\1", "tab\tname": "diff --git a/x b/x\n"})
    git(project, "add", "--all")
    git(project, "commit", "--message", "All kinds")
    tip = git(project, "rev-parse", "HEAD")
    span, empty, lost = (Span(str(project), base, tip) for base in (f"{tip}^", tip, "0" * 40))
    assert files_of([span, empty, lost]) == {
        empty: (),
        span: (
            FileDiff("link", "T", 1, 1),
            FileDiff("picture", "A", None, None),
            FileDiff("tab\tname", "M", 1, 1),
            FileDiff("there", "R", 0, 0, "moved"),
        ),
    }
    assert len(patches(span)) == 4


@pytest.mark.parametrize(
    ("path", "status", "marks"),
    [
        ("src/a.py", "M", []),
        ("tests/test_new.py", "A", []),
        ("src/b.py", "A", ["outside its item"]),
        ("src/a.test.ts", "M", ["edits a test", "outside its item"]),
        ("conftest.py", "A", ["edits the check"]),
        ("tools/gate.py", "M", ["edits the check", "outside its item"]),
        ("web/tsconfig.json", "D", ["deleted", "edits the check", "outside its item"]),
    ],
)
def test_marks(path, status, marks):
    (file,) = marked([FileDiff(path, status, 1, 1)], "mypy src/a.py && python -m tools.gate", ["src/a.py"])
    assert list(file.marks) == marks
