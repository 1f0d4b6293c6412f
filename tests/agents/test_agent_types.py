import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.agents.agent_types import find_agent_type
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.errors import Refusal
from tests.support.repository import write_files

REVIEWER = """---
name: code-reviewer
description: Use it when: code changed. Examples:\\n<example>user: "look" [sic
user: "an unindented line"
tools: Read, Grep, Bash(git diff:*)
model: sonnet  # cheap enough
thinking: off
hooks:
  model: not this one
---

Review it.

---
Be brief.
"""


def with_fields(project, fields):
    write_files(project, {".claude/agents/mine.md": f"---\n{fields}\n---\nGo."})
    return find_agent_type("mine", project)


def test_the_built_in_types_need_no_file(tmp_path):
    assert find_agent_type("general-purpose", tmp_path) == AgentType("general-purpose")
    assert find_agent_type("Explore", tmp_path).read_only and find_agent_type("plan", tmp_path).read_only
    assert find_agent_type("unknown", tmp_path) is None


def test_a_file_may_reword_explore_but_not_let_it_write(tmp_path):
    write_files(tmp_path, {".pi/agents/Explore.md": "Look around."})
    assert find_agent_type("Explore", tmp_path) == AgentType("Explore", "Look around.", read_only=True)


@pytest.mark.parametrize("name", ["code-reviewer", "review"])
@pytest.mark.parametrize(
    "saved",
    [
        REVIEWER,
        "\ufeff" + REVIEWER.replace("\n", "\r\n"),
        "\n" + REVIEWER.rstrip(),
        REVIEWER.replace("\n", "\r"),
    ],
    ids=["clean", "windows", "loose", "cr"],
)
def test_a_definition_is_read_as_people_write_it(tmp_path, name, saved):
    write_files(tmp_path, {".claude/agents/team/review.md": saved})
    assert replace(find_agent_type(name, tmp_path), warning="") == AgentType(
        "code-reviewer",
        "Review it.\n\n---\nBe brief.",
        "sonnet",
        "off",
        frozenset({"read", "search", "shell"}),
        mcp_tools=(),
    )


@pytest.mark.parametrize(
    ("fields", "kinds", "read_only"),
    [
        ("tools:", None, False),
        ("tools: *", None, False),
        ("tools: read, grep, find, ls", "read search", True),
        ("tools: Read Write", "read edit", False),
        ('tools: ["Read", "WebFetch", "mcp__github__search"]', "read web", False),
        ("tools:\n  [\n    Read,\n    Edit,\n  ]", "read edit", False),
        ("tools:\n- Glob\n\n# later\n- Bash(git commit: *)\ncolor: red", "search shell", False),
        ("tools: Read, Task(edit, shell), TodoWrite", "read", True),
        ("tools: none", "", True),
        ("tools: []", "", True),
        ("tools:\n  write: false\n  bash: false\n  read: true", "read search web", True),
        ("disallowedTools: Write, Edit", "read search shell web", False),
        ("tools: read, bash\ndisallowed_tools: [bash]", "read", True),
        ("allowed-tools: Read", "read", True),
        ("permissionMode: plan", None, True),
    ],
)
def test_tools_are_narrowed_as_written(tmp_path, fields, kinds, read_only):
    found = with_fields(tmp_path, fields)
    assert (found.tools, found.read_only) == (None if kinds is None else set(kinds.split()), read_only)


def test_inherit_sets_nothing(tmp_path):
    assert with_fields(tmp_path, "model: inherit\neffort: High") == AgentType("mine", "Go.", effort="high")


def test_the_project_comes_before_the_home_folder(tmp_path):
    folders = [".agents/agents", ".claude/agents", ".pi/agents"]
    places = [tmp_path / folder for folder in folders]
    places += [Path.home() / folder for folder in [*folders, ".pi/agent/agents"]]
    for place in places:
        write_files(place, {"mine.md": str(place)})
    for place in places:
        assert find_agent_type("mine", tmp_path).instructions == str(place)
        (place / "mine.md").unlink()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("---\nname: bad\nGo.", "never ends"),
        ("---\nname: bad\ntools: [Read\n---", "tools is not valid YAML"),
        ("---\nname: bad\neffort: huge\n---", "'huge' is no effort"),
        ("---\nname: bad\nmodel: [a, b]\n---", "single value"),
    ],
)
def test_a_broken_file_is_named_and_hides_no_other(tmp_path, text, problem):
    write_files(tmp_path, {".claude/agents/a.md": text, ".claude/agents/good.md": "Go."})
    os.mkfifo(tmp_path / ".claude/agents/b.md")
    (tmp_path / ".claude/agents/loop").symlink_to(".")
    (tmp_path / ".claude/agents/c.md").symlink_to("c.md")
    assert find_agent_type("good", tmp_path).instructions == "Go."
    with pytest.raises(Refusal, match=rf"a\.md is broken.*{problem}"):
        find_agent_type("bad", tmp_path)


def test_only_the_users_own_links_may_lead_anywhere(tmp_path):
    write_files(tmp_path, {"dotfiles/mine.md": "Go."})
    for base in (tmp_path / "project", Path.home()):
        (base / ".claude").mkdir(parents=True)
        (base / ".claude/agents").symlink_to(tmp_path / "dotfiles")
    with pytest.raises(Refusal, match="leaves the project"):
        find_agent_type("mine", tmp_path / "project")
    assert find_agent_type("mine", tmp_path / "other").instructions == "Go."


def test_any_front_matter_gives_a_type_or_a_refusal(tmp_path):
    words = ["tools:", "model:", "name:", "effort:", "\n", "\n  ", " ", *"-[]{}:,*&!|'#?", "Read", "\x07"]

    @given(st.lists(st.sampled_from(words), max_size=10).map("".join))
    def check(fields):
        try:
            assert with_fields(tmp_path, f"tools: {fields}").instructions.endswith("Go.")
        except Refusal as refusal:
            assert "mine.md" in str(refusal)

    check()
