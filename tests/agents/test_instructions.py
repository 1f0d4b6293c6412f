import os

import pytest

from mcp_workflows.agents.instructions import project_instructions
from mcp_workflows.domain.access import Access, Scope
from tests.support.repository import write_files


def instructions(root, below=".", access=Access.READ):
    return project_instructions(root / below, Scope(root / below, (root,), access))


def test_agents_md_comes_before_claude_md(tmp_path):
    assert instructions(tmp_path) == ""
    write_files(tmp_path, {"CLAUDE.md": "\ufeffUse tabs.\r\nTest.\r\n"})
    assert instructions(tmp_path) == "Project instructions, from CLAUDE.md:\n\nUse tabs.\nTest."
    write_files(tmp_path, {"AGENTS.md": "Use spaces."})
    assert instructions(tmp_path) == "Project instructions, from AGENTS.md:\n\nUse spaces."


def test_a_sub_folder_adds_to_the_root_and_nothing_above_the_root_counts(tmp_path):
    write_files(tmp_path, {"AGENTS.md": "Above.", "root/AGENTS.md": "Top.", "root/web/CLAUDE.md": "Web."})
    assert instructions(tmp_path / "root", "web").split("\n\n") == [
        "Project instructions, from ../AGENTS.md:",
        "Top.",
        "Project instructions, from CLAUDE.md:",
        "Web.",
    ]


def test_a_long_file_is_cut_with_a_way_to_the_rest(tmp_path):
    write_files(tmp_path, {"AGENTS.md": "fifteen letters\n" * 5000, "web/AGENTS.md": "Sixteen letters."})
    text = instructions(tmp_path, "web")
    assert "[Cut here: read ../AGENTS.md from line 2048 for the rest.]" in text
    assert text.endswith("Sixteen letters.") and len(text) < 33_000


@pytest.mark.parametrize("access", Access)
def test_a_link_counts_only_inside_the_roots(tmp_path, access):
    write_files(tmp_path, {"secret": "hunter2", "root/docs/rules.md": "Inside."})
    (tmp_path / "root/AGENTS.md").symlink_to("../secret")
    (tmp_path / "root/CLAUDE.md").symlink_to("docs/rules.md")
    assert (
        instructions(tmp_path / "root", access=access) == "Project instructions, from CLAUDE.md:\n\nInside."
    )


def test_a_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "AGENTS.md")
    assert instructions(tmp_path) == ""
