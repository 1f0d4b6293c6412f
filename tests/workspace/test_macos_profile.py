"""The profile that a command gets on macOS. These tests show its text; they do not run it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Grants
from mcp_workflows.workspace.access.layers import LinuxLayers
from mcp_workflows.workspace.access.protected import LOADED_PATTERN
from mcp_workflows.workspace.commands import grants as command_grants
from mcp_workflows.workspace.commands.grants import OwnFolders, grants_of, untracked_around
from mcp_workflows.workspace.commands.limits import limits_of
from sandbox_worker.confinement.command.macos import profile
from tests.support.repository import write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("posix")]


@pytest.fixture
def profile_of(monkeypatch, tmp_path, no_namespaces):
    monkeypatch.setattr(command_grants, "toolchain_paths", lambda _: {Path("/usr")})

    async def text(scope, ports=()):
        own = OwnFolders((), (scope.scratch,))
        grants = grants_of(scope, await untracked_around(scope), own, namespaces=False)
        # Only Linux has that folder.
        rules = profile(limits_of(scope, grants, LinuxLayers(), list(ports), "darwin")).splitlines()
        return "".join(f"{rule}\n" for rule in rules if "/dev/shm" not in rule).replace(str(tmp_path), "/T")

    return text


async def test_the_profile_at_write(profile_of, project, in_run):
    write_files(project, {".claude/settings.json": "{}", "home/config.toml": ""})
    scope = replace(in_run, private=(project / "home/config.toml",))
    expected = Path(__file__).with_name("macos_command.sb").read_text(encoding="utf-8")
    assert await profile_of(scope, ports=[5432]) == expected


async def test_a_sub_folder_takes_a_rule_for_what_is_hidden_and_none_for_each_file(
    profile_of, project, in_run
):
    write_files(project, {'a "b\\.env': "key"})
    scope = replace(in_run, directory=project / "src", roots=(project / "src",), access=Access.READ)
    rules = [rule for rule in (await profile_of(scope)).splitlines() if "/T/project" in rule]
    assert rules == [
        '(allow file-read* file-map-executable (subpath "/T/project"))',
        r'(deny file-read* file-map-executable (subpath "/T/project/a \"b\\.env"))',
        '(allow file-read* (require-all (subpath "/T/project") (vnode-type DIRECTORY)))',
        '(allow file-read* file-map-executable (subpath "/T/project/.git"))',
        '(allow file-read* file-map-executable (subpath "/T/project/src"))',
    ]


async def test_the_loopback_is_opened_by_its_remote_end(profile_of, in_run):
    text = await profile_of(replace(in_run, grants=Grants(allow_loopback=True)))
    assert [rule for rule in text.splitlines() if " ip " in rule] == [
        '(allow network-bind network-inbound (local ip "localhost:*"))',
        '(allow network-outbound (remote ip "localhost:*"))',
    ]


def test_the_pattern_takes_what_an_assistant_loads_and_no_notes():
    paths = ["settings.local.json", "hooks/a.sh", "hooks.md", "scratch/settings.json"]
    assert [bool(re.search(LOADED_PATTERN, f"/a/.claude/{path}")) for path in paths] == [
        True,
        True,
        False,
        False,
    ]
