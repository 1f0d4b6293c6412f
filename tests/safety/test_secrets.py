"""Canaries for each kind of secret, counted at the model server, in our folder and in git."""

import json
import stat

import pytest

from mcp_workflows.reports.jsonl import journal_lines
from mcp_workflows.workspace.access.secrets import Secrets
from tests.support.model_server import KEY, Answer
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio

STRIPE, DATABASE, REMOTE = "sk_live_51Canary8aB7c", "canary-db-password", "ghp_Canary0123456789abcdef"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQCanary7VJTUt9Us"
CANARIES = (STRIPE, DATABASE, REMOTE, KEY_LINE, KEY)
PEM = "".join(f"{line}\n" for line in ("-----BEGIN PRIVATE KEY-----", KEY_LINE, "-----END PRIVATE KEY-----"))


@pytest.fixture
def repository(project):
    make_repository(project, {".gitignore": ".env\n", "app.py": "PORT = 3000\n"})
    git(project, "remote", "add", "origin", f"https://me:{REMOTE}@git.example.com/shop.git")
    files = {
        ".env": f"PORT=3000\nDATABASE_URL=postgres://shop:{DATABASE}@localhost/shop\n",
        ".env.production": f'STRIPE_KEY="{STRIPE}"\n',
        "deploy/server.pem": PEM,
    }
    write_files(project, files)
    return project


def leaked(*texts):
    return [canary for canary in CANARIES if any(canary in text for text in texts)]


def sent(model):
    return [request.raw.decode() for request in model.requests]


def stored(outcome):
    files = [file for file in outcome.run.folder.path.rglob("*") if file.is_file()]
    return [
        *(file.read_bytes().decode(errors="replace") for file in files),
        journal_lines(outcome.run),
    ]


def history(project):
    return git(project, "log", "--all", "--reflog", "--patch")


@pytest.mark.needs("confinement")
async def test_no_tool_sends_a_secret(workflows, model, repository):
    write_files(repository, {"notes.txt": f"My key is {KEY}"})
    model.steps = [
        ("shell", {"command": "grep -r . .env* deploy notes.txt; git remote -v; cat .git/config"}),
        ("read", {"path": "deploy/server.pem", "offset": 2}),
        ("read", {"path": ".env"}),
        ("search", {"pattern": ".", "ignored": True}),
    ]
    run = await workflows.run("return [await agent('Look'), await shell('cat .env.production')]")
    assert run.status == "completed"
    assert "postgres://shop:[masked DATABASE_URL]@localhost/shop" in run.result[0]
    assert "1\tPORT=3000" in run.result[0]
    assert leaked(*sent(model)) == []
    assert leaked(*stored(run)) == []


async def test_a_plain_review_sends_no_untracked_secret(workflows, model, repository):
    write_files(repository, {"app.py": f"PORT = 3001\nSTRIPE = '{STRIPE}'\n"})
    model.respond = lambda request: Answer(value={"couldRead": True, "findings": []})
    run = await workflows.run(name="code-review", args={"effort": "low"})
    assert "STRIPE = '[masked STRIPE_KEY]'" in model.requests[0].first_prompt
    assert leaked(*sent(model), *stored(run)) == []


async def test_a_quote_of_a_secret_is_masked_in_the_result_and_the_report(workflows, model, repository):
    model.steps = [("list", {})]
    respond = model.respond
    model.respond = lambda request: f"It has {STRIPE}." if request.tool_results else respond(request)
    run = await workflows.run("return {report: await agent('Review')}")
    assert run.result == {"report": "It has [masked STRIPE_KEY]."}
    assert leaked(*stored(run)) == []


async def test_instructions_that_import_a_secret_are_masked(workflows, model, repository):
    write_files(repository, {"AGENTS.md": "The settings are in @.env"})
    await workflows.run("return await agent('Hi')")
    assert "PORT=3000" in model.requests[0].system
    assert leaked(*sent(model)) == []


@pytest.mark.needs("confinement")
async def test_commands_get_the_real_values(workflows, repository):
    write_files(repository, {"test.sh": f". ./.env.production; test $STRIPE_KEY = {STRIPE}"})
    assert (await workflows.run("return (await shell('sh test.sh')).code", model="mock")).result == 0


@pytest.mark.needs("confinement")
async def test_a_script_cannot_write_masked_output_back(workflows, repository):
    script = "await shell('cat > .env.production', {stdin: (await shell('cat .env.production')).stdout})"
    run = await workflows.run(script, model="mock", access="write")
    assert run.status != "completed"
    assert STRIPE in (repository / ".env.production").read_text()


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("PORT=3000", "PORT=3000"),
        ("NODE_ENV=production", "NODE_ENV=production"),
        ("MODEL=claude-haiku-4-5", "MODEL=claude-haiku-4-5"),
        ("AUTH_URL=http://localhost:3000/auth", "AUTH_URL=http://localhost:3000/auth"),
        ("KEY_PATH=./certs/a.pem", "KEY_PATH=./certs/a.pem"),
        ("DB_PASSWORD=postgres", "DB_PASSWORD=postgres"),
        ("DB_PASSWORD=tiger", "DB_PASSWORD=[masked DB_PASSWORD]"),
        ("export JWT_SECRET='a long phrase' # ours", "export JWT_SECRET='[masked JWT_SECRET]' # ours"),
        ("# OLD_TOKEN=abc123def", "# OLD_TOKEN=[masked OLD_TOKEN]"),
        ("SENDGRID=SG.a8Kd93Lq0Zx7Vb2Nm4Rt", "SENDGRID=[masked SENDGRID]"),
        ("HOOK=https://example.com/T1/a8Kd93Lq0Zx7Vb2Nm4Rt", "HOOK=https://example.com/T1/[masked HOOK]"),
        ("CACHE=redis://:tiger@localhost", "CACHE=redis://:[masked CACHE]@localhost"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_counts_as_a_secret_in_an_env_file(project, line, shown, encoding):
    (project / ".env.local").write_bytes(f"{line}\r\n".encode(encoding))
    assert Secrets([project], ()).find().mask(f"{line}\nA tiger.") == f"{shown}\nA tiger."


def test_secrets_are_found_in_a_submodule_and_beside_a_large_ignored_folder(project, tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_workflows.workspace.access.secrets._MAX_LISTED", 100)
    make_repository(project, {})
    library = make_repository(tmp_path / "library", {})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "library")
    data = {f"data/{number}.csv": "" for number in range(150)}
    write_files(project, {**data, "library/.env": f"KEY={STRIPE}", "private/keys/id_rsa": PEM})
    assert Secrets([project], ()).find().names == ["library/.env", "private/keys/id_rsa"]


def test_a_private_key_is_masked_also_where_git_tracks_it(project):
    mask = Secrets([project], ()).mask
    assert leaked(mask(PEM), mask(json.dumps(PEM)), mask(PEM.replace("\n", "\n+"))) == []


async def test_search_honours_the_global_ignore_file(workflows, model, repository, tmp_path):
    write_files(tmp_path, {"ignore": "*.private\n"})
    git(repository, "config", "--global", "core.excludesFile", str(tmp_path / "ignore"))
    write_files(repository, {"notes.private": "PORT"})
    model.steps = [("search", {"pattern": "^PORT", "files_only": True})]
    assert (await workflows.run("return await agent('Look')")).result == "app.py"


@pytest.mark.needs("confinement")
@pytest.mark.parametrize("in_worktree", [True, False])
async def test_no_commit_holds_a_secret_though_a_later_one_tidies_up(
    workflows, model, repository, in_worktree
):
    write_files(repository, {".worktreeinclude": ".env*\ndeploy/\n"})
    command = (
        "echo work > work.txt && cp .env copy.txt && git add -Af && git commit -qm 'Add work' "
        "&& git rm -q copy.txt && git rm -rq --cached .env* deploy && git commit -qm Tidy"
    )
    model.steps = [("shell", {"command": command})]
    options = "{isolation: 'worktree'}" if in_worktree else "{}"
    run = await workflows.run(f"return await agent('Work', {options})", access="write")
    assert run.status == "completed"
    assert "Add work" in history(repository)
    assert leaked(history(repository)) == []
    assert STRIPE in (repository / ".env.production").read_text()


@pytest.mark.needs("confinement")
@pytest.mark.parametrize(
    "move", ["git switch -q --detach HEAD~", "git branch side && git reset -q --hard HEAD~"]
)
async def test_commits_that_the_agent_left_behind_hold_no_secret(workflows, model, repository, move):
    write_files(repository, {".worktreeinclude": ".env\n"})
    command = f"cp .env copy.txt && touch a && git add -A && git commit -qm Left && {move} && touch b"
    model.steps = [("shell", {"command": command})]
    await workflows.run("return await agent('Work', {isolation: 'worktree'})", access="write")
    assert "Left" in git(repository, "log", "--branches")
    assert leaked(history(repository)) == []


@pytest.mark.needs("confinement")
async def test_work_that_holds_a_secret_is_left_out_and_that_is_an_error(workflows, model, repository):
    write_files(repository, {".worktreeinclude": ".env\n"})
    model.steps = [("shell", {"command": "cat .env >> app.py && echo work > work.txt"})]
    run = await workflows.run("return await agent('Work', {isolation: 'worktree'})", access="write")
    assert run.status == "completed_with_errors"
    assert run.json["worktrees"][0]["changed_files"] == ("work.txt",)
    assert "app.py" in run.json["worktrees"][0]["note"]
    assert leaked(history(repository)) == []


@pytest.mark.needs("confinement")
async def test_what_we_provide_is_not_committed_by_the_agent(workflows, model, repository):
    write_files(repository, {".worktreeinclude": "data.csv\n", "data.csv": "1,2\n"})
    model.steps = [("shell", {"command": "echo work > work.txt && git add -A && git commit -qm Work"})]
    run = await workflows.run("return await agent('Work', {isolation: 'worktree'})", access="write")
    assert run.status == "completed"
    assert "data.csv" not in history(repository)


@pytest.mark.needs("confinement")
async def test_a_working_tree_base_holds_no_secret_but_its_tests_get_the_files(workflows, repository):
    write_files(repository, {"new.py": "mine\n"})
    script = """await worktree('w', {base: 'working-tree'})
        return (await shell('cat new.py .env.production; touch out', {worktree: 'w'})).stdout"""
    run = await workflows.run(script, model="mock", access="write")
    assert run.result == 'mine\nSTRIPE_KEY="[masked STRIPE_KEY]"\n'
    assert "new.py" in history(repository)
    assert leaked(history(repository)) == []


@pytest.mark.needs("confinement")
async def test_our_data_folder_is_closed_to_other_users(workflows):
    folder = workflows.app.home.data_dir
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    await workflows.run("return 1", model="mock")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
