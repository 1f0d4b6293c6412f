"""Clients as they are: their roots, their unset parameters, their names and their mistakes."""

import json
import subprocess

import mcp_types as types
import pytest

from mcp_workflows.server.roots import root_path
from tests.support.client import COMMAND, Place, Reply

LEGACY, MODERN = "2025-11-25", "2026-07-28"
SLOW = "no answer yet"


class RawClient:
    """Speaks line by line, since the SDK's client cannot send what these clients do."""

    def __init__(self, place, protocol, cwd, **variables):
        self.place, self.protocol = place, protocol
        self.name, self.roots = "test", None
        self.process = subprocess.Popen(
            [COMMAND],
            cwd=cwd,
            env=place.environment | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if protocol == LEGACY:
            about = {"name": self.name, "version": "1"}
            self.ask("initialize", protocolVersion=LEGACY, capabilities={"roots": {}}, clientInfo=about)
            self._write(method="notifications/initialized")

    def _write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def _roots(self):
        return self.roots if isinstance(self.roots, dict) else {"roots": [{"uri": uri} for uri in self.roots]}

    def ask(self, method, **params):
        if self.protocol == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {} if self.roots is None else {"roots": {}},
                "io.modelcontextprotocol/clientInfo": {"name": self.name, "version": "1"},
            }
        self._write(id="mine", method=method, params=params)
        while (message := json.loads(self.process.stdout.readline())).get("id") != "mine":
            if message["method"] == "roots/list" and self.roots != SLOW:
                self._write(id=message["id"], result=self._roots())
        if "inputRequests" in (result := message.get("result", {})):
            answers = dict.fromkeys(result["inputRequests"], self._roots())
            return self.ask(method, **params, inputResponses=answers, requestState=result["requestState"])
        return message

    def call(self, tool, **arguments):
        return Reply(self.ask("tools/call", name=tool, arguments=arguments)["result"]["content"][0]["text"])

    def project_of(self, reply):
        read = self.ask("resources/read", uri=f"workflow://runs/{reply.id}")
        return json.loads(read["result"]["contents"][0]["text"])["project"]


@pytest.fixture(scope="module", params=[LEGACY, MODERN])
def started(request, tmp_path_factory):
    place = Place(tmp_path_factory.mktemp("odd"), MCP_WORKFLOWS_MODEL="mock")
    client = RawClient(place, request.param, place.project)
    with client.process:
        yield client


@pytest.fixture
def client(started):
    started.name, started.roots = "test", []
    started.place.configure("")
    return started


@pytest.fixture
def other(client):
    folder = client.place.project.with_name("a 100%41 #é")
    folder.mkdir(exist_ok=True)
    return folder


def test_a_root_may_be_a_bare_path_or_a_uri_in_any_spelling(client, other):
    encoded = other.as_uri().removeprefix("file://")
    for root in (str(other), f"file://{encoded}", f"FILE://localhost{encoded}/", f"file:{encoded}"):
        client.roots = [root]
        reply = client.call("workflow", script="return 1", wait=True)
        assert (reply.status, client.project_of(reply)) == ("completed", str(other))
        assert "root" not in reply.replace(str(client.place.user), "")


def test_a_root_that_cannot_be_used_is_named_and_never_replaced_in_silence(client, other):
    for root in ("file:///c%3A/gone", f"{other}/gone", "relative", f"ssh://there{other}", "file:///%00"):
        client.roots = [root]
        refusal = client.call("workflow", script="return 1")
        assert f"root {root!r} is no folder" in refusal and "cwd" in refusal
        assert root in client.call("workflow_status")

    client.place.configure(f"workspaces = [{json.dumps(str(other))}]")
    assert client.call("workflow", script="return 1", cwd=str(other), wait=True).status == "completed"

    client.roots = ["file:///gone", str(other)]
    reply = client.call("workflow", script="return 1", wait=True)
    assert f"root 'file:///gone' is no folder on this machine. The project is {other}." in reply

    client.roots = {"roots": 7}
    assert "did not give its roots" in client.call("workflow", script="return 1", wait=True)


def test_a_client_that_does_not_give_its_new_root_gets_no_run_in_the_old_one(client, other):
    client.roots = [str(other)]
    assert client.call("workflow", script="return 1", wait=True).status == "completed"
    client.roots = SLOW if client.protocol == LEGACY else {"roots": 7}
    assert "the project is not known" in client.call("workflow", script="return 1", wait=True)
    client.roots = [str(other)]
    assert client.call("workflow", script="return 1", wait=True).status == "completed"


def test_a_remote_address_is_the_project_where_the_server_started_in_it(client):
    client.roots = [f"vscode-remote://wsl%2Bubuntu{client.place.project}"]
    assert client.project_of(client.call("workflow", script="return 1")) == str(client.place.project)


@pytest.mark.parametrize(
    ("root", "path"),
    [
        ("file:///c%3A/My%20Code", "c:/My Code"),
        ("file:///C:/code", "C:/code"),
        ("file://c%3A/code", "c:/code"),
        ("/c:/code", "c:/code"),
        ("C:\\100%41", "C:\\100%41"),
        ("c:/code", "c:/code"),
        ("file://server/share/code", "//server/share/code"),
    ],
)
def test_roots_on_windows(root, path):
    assert root_path(root, windows=True) == (path, True)


def test_a_plugins_own_folder_is_not_taken_for_the_project(tmp_path):
    place = Place(tmp_path, MCP_WORKFLOWS_MODEL="mock")
    client = RawClient(place, MODERN, tmp_path / "project", PLUGIN_ROOT=str(tmp_path / "project"))
    with client.process:
        assert "plugin's own folder" in client.call("workflow", script="return 1")


def test_the_text_null_leaves_any_parameter_unset(client):
    tools = {tool["name"]: tool for tool in client.ask("tools/list")["result"]["tools"]}

    def call(tool, **arguments):
        return client.call(
            tool, **dict.fromkeys(tools[tool]["inputSchema"]["properties"], "null") | arguments
        )

    run = call("workflow", script="return [args ?? 'none', await ask('Value?')]", wait=True)
    assert "runs, newest first" in call("workflow_status")
    assert call("workflow_stop", run_id=run.id, action="pause").status == "paused"
    assert "Value?" in call("workflow_stop", run_id=run.id, action="continue")
    call("workflow_stop", run_id=run.id, action="continue", agent=1)
    assert call("workflow_status", run_id=run.id, wait_seconds=45).result == ["none", "null"]
    assert not (client.place.project / ".agents").exists()


def test_what_is_unknown_gets_the_error_code_of_the_spec(client):
    def code(method, **params):
        return client.ask(method, **params)["error"]["code"]

    assert code("tools/call", name="workflows") == types.INVALID_PARAMS
    assert code("prompts/get", name="nope") == types.INVALID_PARAMS
    reference, argument = {"type": "ref/prompt", "name": "nope"}, {"name": "a", "value": ""}
    assert code("completion/complete", ref=reference, argument=argument) == types.INVALID_PARAMS
    for listed in ("tools", "prompts", "resources", "resources/templates"):
        assert code(f"{listed}/list", cursor="2") == types.INVALID_PARAMS
    for uri in ("workflow://runs/nope", "workflow://saved/nope", "ui://nope", "file:///nope"):
        error = client.ask("resources/read", uri=uri)["error"]
        assert error["code"] == (-32002 if client.protocol == LEGACY else types.INVALID_PARAMS)
        assert error["data"] == {"uri": uri}


@pytest.mark.parametrize("started", [MODERN], indirect=True, scope="module")
@pytest.mark.parametrize(
    ("name", "config", "seconds", "names_command"),
    [
        ("unheard-of", "", 45, True),
        ("codex-mcp-client", "", 280, False),
        ("gemini-cli-mcp-client", "", 280, True),
        ("claude-code", "", 1200, True),
        ("claude-code", "max_wait_seconds = 45", 45, True),
    ],
)
def test_a_known_client_waits_as_long_as_it_allows(client, name, config, seconds, names_command):
    client.name = name
    client.place.configure(config)
    status = client.ask("tools/list")["result"]["tools"][1]
    assert f"Use {seconds}." in status["inputSchema"]["properties"]["wait_seconds"]["description"]
    run = client.call("workflow", script="await ask('Go on?')")
    client.call("workflow_stop", run_id=run.id)
    assert run.next_call[1]["wait_seconds"] == seconds
    assert (f"mcp-workflows status {run.id} --wait" in run) == names_command


@pytest.mark.parametrize("agent", [None, 1])
def test_null_is_an_answer_where_it_is_a_choice(client, agent):
    run = client.call(
        "workflow", script="return [await ask('On error?', {choices: ['null', 'throw']})]", wait=True
    )
    client.call("workflow_stop", run_id=run.id, agent=agent, answer="null")
    assert client.call("workflow_status", run_id=run.id, wait_seconds=45).result == ["null"]
