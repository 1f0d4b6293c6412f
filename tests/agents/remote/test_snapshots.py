import asyncio

import pytest

from mcp_workflows.agents.remote.snapshots import Snapshots, repository_of
from mcp_workflows.domain.errors import Refusal
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture
def top(project):
    return make_repository(project, {"a.txt": "one\n", "gone.txt": "x\n", ".gitignore": "*.env\nignored/\n"})


def files(top, snapshot):
    return set(git(top, "ls-tree", "-rz", "--name-only", snapshot.commit).split("\0")[:-1]) - {".gitignore"}


async def test_holds_what_is_uncommitted_and_leaves_the_index_and_refs_alone(top):
    write_files(top, {"a.txt": "edited\r\n", "naïve *.txt": "new", "key.env": "KEY", "forced.env": "staged"})
    (top / "gone.txt").unlink()
    git(top, "add", "--force", "forced.env")
    make_repository(top / "nested", {"inner.txt": "x"})
    before = (top / ".git/index").read_bytes(), git(top, "for-each-ref")
    snapshot = await Snapshots(top, top, ()).take()
    assert ((top / ".git/index").read_bytes(), git(top, "for-each-ref")) == before
    assert files(top, snapshot) == {"a.txt", "naïve *.txt", "forced.env"}
    assert git(top, "show", f"{snapshot.commit}:a.txt") == "edited"
    assert git(top, "rev-parse", f"{snapshot.commit}^") == snapshot.head == git(top, "rev-parse", "HEAD")


@pytest.mark.parametrize("home", ["home", "ignored"])
async def test_leaves_out_our_private_paths_even_if_staged(top, home):
    write_files(top, {f"{home}/config.toml": "api_key", f"{home}/runs/1/journal": "x", "new.txt": "x"})
    git(top, "add", "--force", f"{home}/config.toml")
    snapshot = await Snapshots(top, top, [top / home / "config.toml", top / home / "runs"]).take()
    assert files(top, snapshot) == {"a.txt", "gone.txt", "new.txt"}


async def test_takes_untracked_files_only_from_the_workspace(top):
    write_files(top, {"service/new.txt": "x", "elsewhere.txt": "x"})
    snapshot = await Snapshots(top, top / "service", ()).take()
    assert files(top, snapshot) == {"a.txt", "gone.txt", "service/new.txt"}


async def test_follows_the_workspace_and_is_the_same_while_that_is(top):
    snapshots = Snapshots(top, top, ())
    clean = await snapshots.take()
    write_files(top, {"a.txt": "two\n"})
    [edited] = set(await asyncio.gather(*(snapshots.take() for _ in range(20))))
    assert clean.commit == clean.head != edited.commit


async def test_refuses_a_folder_that_cannot_travel(top, tmp_path):
    for folder in (top / "ignored", tmp_path / "plain", tmp_path / "unborn"):
        folder.mkdir()
    git(tmp_path / "unborn", "init", "--quiet")
    for folder, why in {
        top / "ignored": "ignored",
        tmp_path / "plain": "git init",
        tmp_path / "unborn": "first commit",
    }.items():
        with pytest.raises(Refusal, match=why):
            await repository_of(folder)


async def test_holds_no_secret(top):
    token, key = "ghp_9f8e7d6c5b4a39281706f5e4", "MIIEvQ1BADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
    pem = f"-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"
    written = {".env.local": f"TOKEN={token}\n", "a.txt": token, "key.py": f'"""{pem}"""', "new.txt": "x"}
    write_files(top, written)
    snapshot = await Snapshots(top, top, ()).take()
    assert files(top, snapshot) == {"a.txt", "gone.txt", "new.txt"}
    assert git(top, "show", f"{snapshot.commit}:a.txt") == "one"
    assert sorted(snapshot.withheld) == [".env.local", "a.txt", "key.py"]
