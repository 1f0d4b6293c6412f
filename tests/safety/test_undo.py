"""What a run does to the user's checkout can be taken back, and what it leaves elsewhere can be found."""

import json
import subprocess
from pathlib import Path

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.store.cleaning import clean
from mcp_workflows.workspace.git.users_work import undo
from tests.support.client import COMMAND
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("confinement")]


@pytest.fixture
def repository(project):
    tracked = {"edited.py": "1\n", "staged.py": "1\n", "clean.py": "1\n", "deleted.py": "1\n"}
    make_repository(project, {".gitignore": ".env\nout/\n", ".gitattributes": "*.py text\n", **tracked})
    git(project, "switch", "-qc", "idea")
    git(project, "commit", "-q", "--allow-empty", "-m", "An idea")
    git(project, "switch", "-q", "main")
    write_files(project, {"edited.py": "stashed\n"})
    git(project, "stash", "push", "-m", "for later")
    write_files(project, {"staged.py": "staged\n"})
    git(project, "add", "staged.py")
    write_files(
        project, {"edited.py": "mine\r\n", "staged.py": "more\n", "notes/né w.md": "new", ".env": "A=1"}
    )
    (project / ".env").chmod(0o600)
    (project / "link").symlink_to("notes")
    (project / "deleted.py").unlink()
    return project


def everything(project):
    files = (path for path in project.rglob("*") if ".git" not in path.parts and not path.is_dir())
    found = {str(path): (path.lstat().st_mode, path.read_bytes()) for path in files}
    questions = (
        ["status", "-sb"],
        ["diff", "--cached"],
        ["stash", "list", "--format=%H %gs"],
        ["branch", "-v"],
    )
    return found, [git(project, *each) for each in questions if (project / ".git").exists()]


async def run_command(workflows, command):
    run = await workflows.run(f"return await shell({json.dumps(command)})", model="mock", access="write")
    assert run.result["code"] == 0, run.result
    return run


async def test_the_report_names_the_command_that_brings_the_work_back(workflows, model, repository):
    before = everything(repository)
    model.steps = [("shell", {"command": "git checkout -- . && git clean -fd"})]
    run = await workflows.run("return await agent('Tidy up')", access="write")
    assert not (repository / "notes").exists()
    assert f"mcp-workflows undo {run.id}" in run.report
    said = subprocess.run(
        [COMMAND, "undo", "latest"], cwd=repository, capture_output=True, text=True, check=True
    ).stdout
    assert said.startswith("Restored 4 files and removed 1 new file.")
    assert everything(repository) == before


@pytest.mark.parametrize(
    "command",
    [
        "git reset -q --hard && git clean -qfdx",
        "git branch -qD idea && git stash clear && git reset -q && git reflog expire --expire=now --all "
        "&& git prune",
        "echo theirs > clean.py && git add -A && git commit -qm All",
        "git stash -qu && git stash drop -q && git switch -q idea && git branch -qD main",
        "rm -r notes clean.py && ln -s /etc notes && mkdir -p clean.py out && touch clean.py/a out/b",
    ],
)
async def test_undo_gives_back_files_index_branches_and_stashes(workflows, repository, command):
    before = everything(repository)
    run = await run_command(workflows, command)
    assert everything(repository) != before
    await undo(run.run.folder.snapshots, force=False)
    assert everything(repository) == before


async def test_a_later_edit_is_replaced_only_by_force_and_is_kept_even_then(workflows, repository):
    run = await run_command(workflows, "git checkout -- .")
    write_files(repository, {"edited.py": "later\n", "clean.py": "unrelated\n"})
    later = everything(repository)
    with pytest.raises(Refusal, match=r"edited\.py.*--force"):
        await undo(run.run.folder.snapshots, force=False)
    assert everything(repository) == later
    done = await undo(run.run.folder.snapshots, force=True)
    assert (repository / "edited.py").read_bytes() == b"mine\r\n"
    assert (repository / "clean.py").read_text() == "unrelated\n"
    assert Path(done.replaced_in, "project/edited.py").read_text() == "later\n"


async def test_a_run_that_was_cut_off_is_undone_by_force(workflows, repository):
    before = everything(repository)
    run = await run_command(workflows, "git checkout -- . && git clean -qfd")
    (run.run.folder.snapshots / "0/after.json").unlink()
    with pytest.raises(Refusal, match="cut off"):
        await undo(run.run.folder.snapshots, force=False)
    await undo(run.run.folder.snapshots, force=True)
    assert everything(repository) == before


async def test_a_folder_outside_git_is_restored_too(workflows, project):
    write_files(project, {"a.txt": "a", "deep/b.txt": "b"})
    before = everything(project)
    run = await run_command(workflows, "rm -r deep && echo x > a.txt && touch new")
    await undo(run.run.folder.snapshots, force=False)
    assert everything(project) == before


async def test_work_in_a_submodule_is_restored_too(workflows, project, tmp_path):
    make_repository(project, {})
    library = make_repository(tmp_path / "library", {"lib.py": "1\n"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "library")
    git(project, "commit", "-qm", "Add the library")
    write_files(project, {"library/lib.py": "mine\n"})
    run = await run_command(workflows, "git -C library checkout -- .")
    await undo(run.run.folder.snapshots, force=False)
    assert (project / "library/lib.py").read_text() == "mine\n"


async def test_a_run_that_changed_nothing_offers_no_undo_and_keeps_no_copy(workflows, repository):
    run = await run_command(workflows, "true")
    assert "mcp-workflows undo" not in run.report
    assert not run.run.folder.snapshots.exists()


async def test_what_agents_left_in_the_scratch_folder_is_listed_by_its_real_path(workflows, repository):
    run = await run_command(workflows, "echo found > $WORKFLOW_SCRATCH/report.md")
    assert str(Path(run.json["scratch"], "report.md")) in run.report


async def in_worktree(workflows, model, command):
    model.steps = [("shell", {"command": command})]
    run = await workflows.run("return await agent('Work', {isolation: 'worktree'})", access="write")
    return run, run.json["worktrees"][0]


async def test_clean_keeps_a_worktree_whose_only_output_is_ignored(workflows, model, repository):
    _, worktree = await in_worktree(workflows, model, "mkdir out && echo found > out/report.md")
    done = await clean(workflows.app.home, 86_400, merged=True)
    assert "out/report.md" in done.kept[worktree["branch"]]
    assert Path(worktree["path"], "out/report.md").exists()


async def test_clean_saves_the_ignored_output_of_work_that_has_landed(workflows, model, repository):
    _, worktree = await in_worktree(workflows, model, "mkdir out && echo found | tee out/report.md new.py")
    git(repository, "branch", "landed", worktree["branch"])
    done = await clean(workflows.app.home, 86_400, merged=True)
    assert done.removed_worktrees == [worktree["path"]]
    assert Path(done.moved[worktree["path"]], "out/report.md").read_text() == "found\n"


async def test_an_edit_of_an_included_file_is_kept(workflows, model, repository):
    write_files(repository, {".worktreeinclude": ".env\n"})
    _, worktree = await in_worktree(workflows, model, "echo B=2 >> .env")
    assert ".env" in worktree["note"]
    await clean(workflows.app.home, 86_400, merged=True)
    assert "B=2" in Path(worktree["path"], ".env").read_text()
