import asyncio
import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_workflows.agents.tools import search
from mcp_workflows.agents.tools.tool import Context
from mcp_workflows.agents.tools.walk import walk
from mcp_workflows.domain.access import Scope
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio

TREE = ["a.py", "a.js", "b.md", "src/c.py", "src/d.ts", "src/deep/e.py"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "a.js a.py b.md src/c.py src/d.ts src/deep/e.py"),
        ({"glob": "*.py"}, "a.py src/c.py src/deep/e.py"),
        ({"glob": "**/*.py"}, "a.py src/c.py src/deep/e.py"),
        ({"glob": "./*.py"}, "a.py"),
        ({"glob": "src/*.py"}, "src/c.py"),
        ({"glob": "src/**/*.{py,ts}"}, "src/c.py src/d.ts src/deep/e.py"),
        ({"glob": "{b.md,src/deep/**}"}, "b.md src/deep/e.py"),
        ({"glob": "!*.py"}, "a.js b.md src/d.ts"),
        ({"glob": "deep/*", "path": "src"}, "src/deep/e.py"),
        ({"glob": "src/deep/*", "path": "src"}, "src/deep/e.py"),
        ({"glob": "*.js, src/*.ts"}, "a.js src/d.ts"),
        ({"depth": 1}, "a.js a.py b.md src/"),
        ({"path": "src/", "depth": 1}, "src/c.py src/d.ts src/deep/"),
    ],
)
async def test_list_picks_files_as_asked(reader, project, arguments, expected):
    write_files(project, dict.fromkeys(TREE, ""))
    assert (await reader("list", **arguments)).split() == expected.split()


async def test_a_glob_may_be_a_full_path_but_not_lead_up(reader, project):
    write_files(project, dict.fromkeys(TREE, ""))
    assert await reader("list", glob=f"{project}/*.py") == "a.py"
    assert await reader("list", glob=f"{project}/src/*.py", path="src") == "src/c.py"
    assert "Give the folder as path" in await reader("list", glob="../*.py", path="src")


@pytest.mark.parametrize("in_repository", [True, False])
async def test_ignored_files_are_left_out_unless_asked_for(reader, new_agent, project, in_repository):
    files = ["a.log", "build/x.py", "src/a.py", "src/gen.py", "src/keep.log", "src/other.log"]
    ignores = {".gitignore": "\ufeff*.log\r\nbuild/\r\n", "src/.gitignore": "/gen.py\n!keep.log"}
    write_files(project, dict.fromkeys(files, "hit") | ignores)
    if in_repository:
        git(project, "init", "--quiet")

    async def hits(agent, **arguments):
        return (await agent("search", pattern="^hit", files_only=True, **arguments)).split()

    assert await hits(reader) == await hits(reader, path="src") == ["src/a.py", "src/keep.log"]
    assert await hits(new_agent(directory=project / "src")) == ["a.py", "keep.log"]
    assert await hits(reader, path="build") == ["build/x.py"]
    assert await hits(reader, ignored=True) == files


PIECES = ["a", "b", "a.py", "*", "**", "*.py", "?", "[ab]", "[!a]*", "a*", "b ", "\\#c", "[", "{a,b}"]
rule = st.builds(
    lambda start, pieces, end: start + "/".join(pieces) + end,
    st.sampled_from(["", "", "!", "/", "!/", "#"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)
rules = st.lists(rule, max_size=4).map("\n".join)


def test_ignore_rules_agree_with_git(project):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/"]
    write_files(project, {folder + name: "" for folder in folders for name in ("a.py", "c", "#c")})
    git(project, "init", "--quiet")
    context = Context(Scope(project, (project,)), denied=print)

    @settings(max_examples=150)
    @given(rules, rules, rules)
    def check(top, nested, excluded):
        write_files(project, {".gitignore": top, "a/.gitignore": nested, ".git/info/exclude": excluded})
        expected = git(project, "ls-files", "--others", "--exclude-standard").split()
        assert sorted(shown for files in walk(context, ".") for shown, _ in files) == sorted(expected)

    check()


@pytest.mark.needs("posix")
@pytest.mark.needs("symlinks")
async def test_private_files_links_out_and_pipes_are_never_shown(new_agent, project):
    write_files(project.parent, {"outside/secret": "hit"})
    write_files(project, {"a": "hit", "home/config.toml": "hit", "home/runs/journal": "hit"})
    links = {"to-a": "a", "out": "../outside", "leak": "../outside/secret", "to-config": "home/config.toml"}
    for name, target in (links | {"loop": "loop", "here": ".", "gone": "nowhere"}).items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    os.mkfifo(project / ".gitignore")
    agent = new_agent(private=(project / "home/config.toml", project / "home/runs"))
    assert await agent("list", ignored=True) == await agent("list") == "a\nto-a"
    assert await agent("search", pattern="hit") == "a:1:hit\nto-a:1:hit"
    assert "not searched" in await agent("search", pattern="hit", path="pipe")
    assert agent.denials == []
    for path in ("out", "..", "home/runs"):
        assert (await agent("list", path=path)).startswith("Error: ")
    assert len(agent.denials) == 3


async def test_context_shows_each_line_once(reader, project):
    (project / "f").write_bytes("\ufeffhit\r\nb\r\nhit\r\nhit\r\ne\r\nf\r\ng\r\nhit".encode())
    (project / "binary").write_bytes(b"hit\n\0")
    answer = await reader("search", pattern="(?i)^HIT$", context_lines=1)
    assert answer.split() == ["f:1:hit", "2-b", "f:3:hit", "f:4:hit", "5-e", "7-g", "f:8:hit"]


@given(
    st.lists(st.text("ab ", max_size=4), min_size=1, max_size=6),
    st.sampled_from(["a", "^$", r"^\s*b", r"a\s+b", "[^a]+$", "", "b$", r"\s"]),
)
@settings(max_examples=60)
def test_search_finds_the_lines_that_match_alone(lines, pattern):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "f").write_text("".join(f"{line}\n" for line in lines))
        answer = asyncio.run(search.SEARCH.run(Context(Scope(folder, (folder,)), print), pattern=pattern))
    expected = [f"f:{number}:{line}" for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert [line for line in answer.split("\n") if line.startswith("f:")] == expected


async def test_a_cut_answer_says_how_to_go_on(reader, project):
    (project / "f").write_text("hit\n" * 250 + "x" * 9000 + "needle" + "y" * 9000)
    assert (await reader("search", pattern="hit")).endswith(
        "f:200:hit\n[More follow: narrow the call, or repeat it with offset=200]"
    )
    assert (await reader("search", pattern="hit", offset=200)).split() == [
        f"f:{n}:hit" for n in range(201, 251)
    ]
    clipped = await reader("search", pattern="needle")
    assert "xneedley" in clipped and "cut from column 8901" in clipped and len(clipped) < 500


async def test_a_runaway_regex_is_stopped_while_other_calls_go_on(reader, project, monkeypatch):
    monkeypatch.setattr(search, "MATCH_SECONDS", 0.3)
    (project / "f").write_text("a" * 200 + "!")
    runaway = asyncio.create_task(reader("search", pattern="^(a|aa)+$"))
    await asyncio.sleep(0)
    assert await reader("list") == "f"
    assert (await runaway).startswith("Error: The pattern took too long on f.")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"pattern": "call("}, "Put a backslash"),
        ({"pattern": "((a{999}){999}){999}"}, "repeat counts"),
        ({"pattern": "a", "glob": "[z-a]"}, "glob is malformed"),
        ({"pattern": "a", "path": "nowhere"}, "does not exist"),
    ],
)
async def test_a_bad_search_says_what_to_change(reader, arguments, problem):
    assert problem in await reader("search", **arguments)
