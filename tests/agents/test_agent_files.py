"""Agent files, skills and instructions, laid out as teams lay them out for their assistants."""

import json
from pathlib import Path

import pytest

from mcp_workflows.agents.agent_types import find_agent_type
from mcp_workflows.agents.instructions import project_instructions
from mcp_workflows.agents.skills import skill_folders
from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.scripts.saved import Library
from tests.agents.test_agent_types import with_fields
from tests.support.repository import write_files


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/web").mkdir()
    return tmp_path.resolve() / "project"


def skill(name, description="Does it.", body="Steps."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def instructions(workspace, **scope):
    warnings = []
    return project_instructions(workspace, Scope(workspace, (workspace,), **scope), warnings.append), warnings


def sources(text):
    return [line[27:-1] for line in text.splitlines() if line.startswith("Project instructions, from ")]


def test_isolation_turns_skills_and_servers_are_read_and_leave_the_instructions_alone(project):
    write_files(
        project, {".claude/skills/office/pdf/SKILL.md": skill("pdf", body="Run ${CLAUDE_SKILL_DIR}/go.py.")}
    )
    fields = "isolation: worktree\nmaxTurns: 12\nskills: office/pdf\nmcpServers:\n  - github\ncolor: red\n"
    found = with_fields(
        project, fields + "tools: Read(*), mcp__db__query\ndisallowedTools: mcp__github__merge"
    )
    assert (found.isolation, found.max_turns, found.mcp_servers) == (True, 12, ("github",))
    assert (found.mcp_tools, found.mcp_denied) == (("mcp__db__query",), ("mcp__github__merge",))
    assert found.skills.endswith("Run .claude/skills/office/pdf/go.py.")
    assert (found.instructions, found.warning, found.read_only) == ("Go.", "", False)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("hooks:\n  Stop: []\nmemory: user", "ignored: hooks, memory"),
        ("tools: Read, Bash(git diff:*)", "whole tool in place of Bash(git diff:*)"),
        ("disallowedTools: Bash(rm:*)", "loses the whole tool for Bash(rm:*)"),
        ("disallowedTools: Wrte, Task, LSP", "Wrte takes no tool away, and may mean write."),
        ("tools: Read, Edit", "both Edit and Write"),
        ("tools: Read, Task(a, b), TodoWrite", "do not exist here: Task, TodoWrite"),
        ("permissionMode: bypassPermissions", "bypassPermissions is ignored"),
        ("maxTurns: many", "maxTurns is ignored"),
        ("isolation: remote", "taken as worktree"),
        ("skills: [absent]", "not found: absent"),
        ("skills: [absent", "not valid YAML"),
        ("mcpServers:\n  - browser:\n      command: npx", "definition of browser is not started"),
    ],
)
def test_what_is_ignored_or_widened_is_named(project, fields, said):
    warning = with_fields(project, fields).warning
    assert said in warning
    assert "mine.md" in warning


@pytest.mark.parametrize("fields", ["tools : Read", '"tools": "Read"', "  name: mine\n  tools:\n  - Read"])
def test_a_list_of_tools_holds_however_yaml_lets_it_be_written(project, fields):
    assert with_fields(project, fields).tools == {"read"}


@pytest.mark.parametrize("fields", ['tools: ["*", mcp__db]', "tools:\n  write: false\n  mcp__db: true"])
def test_a_server_can_be_named_beside_all_tools(project, fields):
    found = with_fields(project, fields)
    assert (found.mcp_tools, found.mcp_added) == (None, ("mcp__db",))


def test_a_rule_may_list_globs_without_quotes(project):
    write_files(project, {".claude/rules/web.md": "---\npaths:\n  - **/*.ts\n  - 'web/**'\n---\nBe strict."})
    assert "web.md: **/*.ts, web/**" in instructions(project)[0]


@pytest.mark.parametrize("place", ["kit/reviewer.md", "kit/agents/reviewer.md", "Kit/named.md"])
def test_a_type_is_found_by_its_sub_folder(project, place):
    files = {place: "---\nname: reviewer\ntools: Read\n---\nKit's.", "a/reviewer.md": "Another."}
    write_files(project / ".claude/agents", files)
    assert find_agent_type("kit:reviewer", project).instructions == "Kit's."
    assert find_agent_type("other:reviewer", project) is None


def plugin_at(folder):
    agent = "---\ntools: Read\nskills: style\n---\nSee ${CLAUDE_PLUGIN_ROOT}/a.md."
    manifest = json.dumps({"name": "kit", "agents": ["./more/tester.md"]})
    files = {"agents/reviewer.md": agent, "more/tester.md": "Test.", ".claude-plugin/plugin.json": manifest}
    write_files(folder, {**files, "skills/style/SKILL.md": skill("style", body="Short lines.")})


@pytest.mark.parametrize("listing", ["one", "list", "this project", "another project", "source"])
def test_a_type_is_found_in_a_plugin(project, listing):
    folder = project if listing == "source" else Path.home().resolve() / ".claude/plugins/cache/shop/kit/1.0"
    plugin_at(folder)
    install = {"installPath": str(folder)}
    only = {"this project": project, "another project": project.parent / "other"}.get(listing)
    installs = install if listing == "one" else [install | ({"projectPath": str(only)} if only else {})]
    if listing != "source":
        listed = json.dumps({"plugins": {"kit@shop": installs}})
        write_files(Path.home(), {".claude/plugins/installed_plugins.json": listed})
    found = find_agent_type("kit:reviewer", project / "web")
    if listing == "another project":
        assert found is None
        return
    assert (found.instructions, found.tools) == (f"See {folder}/a.md.", {"read"})
    assert found.skills.endswith("Short lines.")
    assert find_agent_type("kit:tester", project).instructions == "Test."
    assert skill_folders(project / "web", project / "web") == (folder / "skills/style",)


def test_types_and_workflows_are_found_up_to_the_top_of_the_repository(project):
    script = "export const meta = { name: '%s' }; return 1"
    for folder, name in ((project, "ours"), (project.parent, "beyond")):
        write_files(
            folder, {f".claude/agents/{name}.md": "Top.", f".claude/workflows/{name}.js": script % name}
        )
    (project / ".agents").mkdir()
    (project / ".agents/workflows").symlink_to(project.parent / ".claude/workflows")
    library = Library(project / "web", Home(project.parent / "config", project.parent / "data"), [])
    assert library.find("ours").name == "ours"
    with pytest.raises(Refusal, match="no saved workflow"):
        library.find("beyond")
    assert find_agent_type("ours", project / "web").instructions == "Top."
    assert find_agent_type("beyond", project / "web") is None
    write_files(project, {"web/.claude/agents/ours.md": "Nearer."})
    assert find_agent_type("ours", project / "web").instructions == "Nearer."


def test_the_index_names_each_skill_once_and_leaves_out_its_steps(project, tmp_path):
    home = Path.home()
    files = {
        ".agents/skills/pdf/SKILL.md": skill("pdf", "Use when: forms, [or\n  scans"),
        ".claude/skills/team/sql/SKILL.md": skill("sql", ">\n  Writes\n  queries."),
        ".claude/skills/ship/SKILL.md": skill("ship", "Ships.\ndisable-model-invocation: true"),
        ".claude/skills/broken/SKILL.md": "---\nname: broken",
    }
    write_files(project, files)
    write_files(home, {".claude/skills/pdf/SKILL.md": skill("pdf", "Hidden by the project's.")})
    write_files(tmp_path, {"dotfiles/mine/SKILL.md": skill("mine"), "elsewhere/SKILL.md": skill("leak")})
    (home / ".claude/skills/mine").symlink_to(tmp_path / "dotfiles/mine")
    (project / ".claude/skills/leak").symlink_to(tmp_path / "elsewhere")
    text, [warning] = instructions(project)
    assert text.splitlines()[1:] == [
        "- .agents/skills/pdf/SKILL.md: Use when: forms, [or scans",
        "- .claude/skills/team/sql/SKILL.md: Writes queries.",
        f"- {home}/.claude/skills/mine/SKILL.md: Does it.",
    ]
    assert "broken was left out" in warning
    assert {folder.name for folder in skill_folders(project, project)} == {"mine", "pdf"}


def test_a_hundred_skills_make_a_short_index(project):
    write_files(
        project, {f".claude/skills/s{n}/SKILL.md": skill(f"s{n}", "Long. " * 150) for n in range(100)}
    )
    text, _ = instructions(project)
    assert text.count("/SKILL.md") == 100
    assert len(text) < 12_000


def test_imports_rules_and_the_claude_folder_are_loaded_once_each(project):
    main = "See @docs/style.md, ask @ada or a@b.md.\n`@code.md`\n```\n@code.md\n```\n(@my\\ notes.md#top)"
    files = {
        "CLAUDE.md": f"@AGENTS.md\n{main}",
        "AGENTS.md": "Agents.",
        "docs/style.md": "Style. @../CLAUDE.md @deep.md",
        "docs/deep.md": "Deep.",
        "my notes.md": "Notes.",
        "code.md": "No import.",
        "b.md": "An address.",
        ".claude/CLAUDE.md": "Hidden folder.",
        "CLAUDE.local.md": "Mine.",
        ".claude/rules/git/commits.md": "---\ndescription: x\n---\nShort subjects.",
        ".claude/rules/api.md": "---\npaths: src/**\n---\nOnly later.",
        "web/CLAUDE.md": "Only later too.",
    }
    write_files(project, files)
    text, warnings = instructions(project)
    assert sources(text) == [
        *("AGENTS.md", "CLAUDE.md", "docs/style.md", "docs/deep.md", "my notes.md", ".claude/CLAUDE.md"),
        *("CLAUDE.local.md", ".claude/rules/git/commits.md"),
    ]
    assert "commits.md:\n\nShort subjects.\n" in text
    assert text.endswith("- .claude/rules/api.md: src/**")
    assert "later" not in text
    assert warnings == []


def test_an_import_reaches_only_what_the_agent_may_read(project, tmp_path):
    files = {"AGENTS.md": "Top. @docs/a.md", "docs/a.md": "A.", ".env": "hunter2"}
    write_files(project, {**files, "web/AGENTS.md": "@../AGENTS.md @../.env @~/mine/b.md"})
    write_files(Path.home(), {"mine/b.md": "B."})
    text, warnings = instructions(project / "web")
    assert sources(text) == ["../AGENTS.md", "../docs/a.md", "AGENTS.md"]
    assert ["read_paths" in warning for warning in warnings] == [True, True]
    assert instructions(project / "web", read_paths=(Path.home().resolve() / "mine",))[0].endswith("B.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_with_a_byte_order_mark_is_text(project, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (project / "AGENTS.md").write_bytes(f"{mark}Café.\r\nTea.\r\n".encode(encoding))
    assert instructions(project)[0] == "Project instructions, from AGENTS.md:\n\nCafé.\nTea."
