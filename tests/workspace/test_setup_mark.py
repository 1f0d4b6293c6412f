"""The time that tells the files of a worktree's `setup` from those of its agents."""

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.worktrees.making import note_setup
from mcp_workflows.workspace.worktrees.saving import setup_mark


def test_the_mark_lies_between_files_that_are_written_just_before_and_just_after(tmp_path):
    for number in range(20):
        (top := tmp_path / str(number)).mkdir()
        setup_mark(top).parent.mkdir()
        (top / "built").touch()
        note_setup(Worktree(str(tmp_path), str(top), "branch"))
        (top / "edited").touch()
        built, edited = ((top / name).stat().st_ctime_ns for name in ("built", "edited"))
        assert built < setup_mark(top).stat().st_mtime_ns <= edited
