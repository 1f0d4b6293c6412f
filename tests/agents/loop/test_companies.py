"""Clouds, gateways and proxies. Every credential is made up, and every address is on loopback."""

import json
import select
import socket
import socketserver
import struct
import threading
import time
from urllib.parse import urlencode

import pytest

from mcp_workflows.agents.models import api_named
from mcp_workflows.agents.providers import check_model, locate
from mcp_workflows.cli.clients.variables import needed_variables
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from tests.support.model_server import KEY, Answer, Call, in_turn

pytestmark = pytest.mark.anyio

BEDROCK = "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0"
SECRET = "the-gateways-secret"


@pytest.fixture
def set_variables(monkeypatch, server):
    """`URL` in a value is the server's."""

    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value.replace("URL", server.url))

    # Or AWS's library would look for credentials beyond this machine.
    set_all(AWS_EC2_METADATA_DISABLED="true")
    return set_all


@pytest.fixture
def google_login(tmp_path, server, set_variables):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    account = {"type": "service_account", "client_email": "a@b.example", "private_key": pem}
    (tmp_path / "login.json").write_text(json.dumps({**account, "token_uri": f"{server.url}/token"}), "utf-8")
    server.pages["/token"] = {"access_token": "from-google", "expires_in": 3600}
    set_variables(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "login.json"), GOOGLE_CLOUD_PROJECT="acme")


async def reads_and_answers(rig, server):
    server.respond = in_turn(
        Answer(calls=[Call("read", {"path": "notes.txt"})]), Answer("It is red.", chunks=5)
    )
    assert await rig.run() == "It is red."
    assert "lighthouse is red" in server.requests[-1].tool_results[0]
    assert (rig.link.usage.cost > 0, rig.link.usage.estimated) == (True, False)
    assert KEY not in str(server.requests[-1].headers)
    return server.requests[-1]


@pytest.mark.parametrize(
    ("credentials", "proof"),
    [
        (
            {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "x"},
            "AWS4-HMAC-SHA256 Credential=AKIDM",
        ),
        ({"AWS_BEARER_TOKEN_BEDROCK": "made-up"}, "Bearer made-up"),
    ],
)
async def test_bedrock(rig_for, server, set_variables, credentials, proof):
    set_variables(ANTHROPIC_BEDROCK_BASE_URL="URL", AWS_REGION="eu-west-1", **credentials)
    rig = rig_for(spec=BEDROCK)
    request = await reads_and_answers(rig, server)
    assert (f"bedrock:{request.model}", request.headers["authorization"][: len(proof)]) == (BEDROCK, proof)
    for breaks, cause in (("overloaded", Cause.OVERLOADED), ("end", Cause.CONNECTION)):
        server.respond = in_turn(Answer("It is red.", breaks=breaks))
        with pytest.raises(CallFailure) as failure:
            await rig.run()
        assert failure.value.cause is cause


@pytest.mark.parametrize(
    ("model", "publisher"), [("gemini-3.8-flash", "google"), ("claude-haiku-4-5@20251001", "anthropic")]
)
async def test_vertex(rig_for, server, set_variables, google_login, model, publisher):
    entry = {"api": "vertex", "base_url": server.url, "region": "us-east5", "service_tier": "flex"}
    rig = rig_for("google", spec=f"vertex:{model}", providers={"vertex": entry})
    request = await reads_and_answers(rig, server)
    assert f"/projects/acme/locations/us-east5/publishers/{publisher}/models/" in request.path
    assert request.headers["authorization"] == "Bearer from-google"
    assert (rig.link.usage.flex_saved_usd > 0) == (publisher == "google")


@pytest.mark.parametrize(
    ("model", "variable", "path", "header"),
    [
        ("gpt-6-luna", "AZURE_OPENAI_API_KEY", "/openai/v1/responses", "authorization"),
        ("claude-haiku-4-5", "ANTHROPIC_FOUNDRY_API_KEY", "/anthropic/v1/messages", "x-api-key"),
        ("claude-haiku-4-5", "AZURE_OPENAI_AD_TOKEN", "/anthropic/v1/messages", "authorization"),
    ],
)
async def test_azure(rig_for, server, set_variables, model, variable, path, header):
    set_variables(AZURE_OPENAI_ENDPOINT="URL/", ANTHROPIC_FOUNDRY_BASE_URL="URL/anthropic/v1/messages")
    set_variables(**{variable: "made-up"})
    request = await reads_and_answers(rig_for("openai", spec=f"azure:{model}"), server)
    assert (request.path.partition("?")[0], request.headers[header].removeprefix("Bearer ")) == (
        path,
        "made-up",
    )


async def test_bedrock_reads_credentials_that_were_replaced(rig_for, server, set_variables, tmp_path):
    file = tmp_path / "credentials"
    set_variables(
        ANTHROPIC_BEDROCK_BASE_URL="URL", AWS_REGION="eu-west-1", AWS_SHARED_CREDENTIALS_FILE=str(file)
    )
    expired = Answer(status=403, body={"message": f"The security token {SECRET} is expired"})

    def accept_only(key):
        server.respond = lambda request: "Red." if key in request.headers["authorization"] else expired

    def sign_in(key):
        file.write_text(
            f"[default]\naws_access_key_id={key}\naws_secret_access_key=x\naws_session_token={SECRET}"
        )
        accept_only(key)

    sign_in("AKIDFIRST")
    rig = rig_for(spec=BEDROCK)
    await rig.run()
    sign_in("AKIDSECOND")
    assert await rig.run() == "Red."
    assert len(server.requests) == 3

    sign_in("AKIDTHIRD")
    assert await rig_for(spec=BEDROCK).run() == "Red."
    assert len(server.requests) == 4

    accept_only("AKIDFOURTH")
    with pytest.raises(CallFailure, match=r"token \[key\] is expired.*aws sso login"):
        await rig.run()


@pytest.mark.parametrize(
    ("model", "resource"),
    [("gpt-6-luna", "https://cognitiveservices.azure.com"), ("claude-haiku-4-5", "https://ai.azure.com")],
)
async def test_an_azure_token_is_renewed_before_it_expires(rig_for, server, set_variables, model, resource):
    set_variables(AZURE_OPENAI_ENDPOINT="URL", ANTHROPIC_FOUNDRY_BASE_URL="URL")
    with pytest.raises(Refusal, match="az login and set AZURE_TOKEN_CREDENTIALS"):
        check_model(f"azure:{model}", Config())
    # App Service's way to give a token, which is the only one that is tried.
    set_variables(
        AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential",
        IDENTITY_ENDPOINT="URL/token",
        IDENTITY_HEADER="x",
    )
    tokens = iter([("nearly-over", 10), ("renewed", 7200)])

    def give_token(_):
        token, seconds = next(tokens)
        return {"access_token": token, "expires_on": int(time.time()) + seconds, "token_type": "Bearer"}

    server.pages["/token?" + urlencode({"api-version": "2019-08-01", "resource": resource}, safe=":/")] = (
        give_token
    )
    rig = rig_for(spec=f"azure:{model}")
    for _ in range(3):
        await rig.run()
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer nearly-over", "Bearer renewed", "Bearer renewed"]


@pytest.mark.parametrize(
    ("spec", "fix"), [(BEDROCK, "AWS_PROFILE"), ("vertex:gemini-3.8-flash", "application-default login")]
)
async def test_a_cloud_without_a_login_says_how_to_get_one(
    rig_for, server, set_variables, tmp_path, spec, fix
):
    set_variables(AWS_REGION="us-east-1", ANTHROPIC_BEDROCK_BASE_URL="URL", GOOGLE_VERTEX_BASE_URL="URL")
    set_variables(GOOGLE_CLOUD_PROJECT="acme", GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "gone.json"))
    with pytest.raises(CallFailure, match=fix) as failure:
        await rig_for(spec=spec).run()
    assert (failure.value.cause, server.requests) == (Cause.AUTH, [])


@pytest.mark.parametrize(
    ("spec", "variables", "url"),
    [
        (BEDROCK, {"AWS_DEFAULT_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex:gemini-3.8-flash", {"GOOGLE_CLOUD_PROJECT": "p"}, "https://aiplatform.googleapis.com"),
        (
            "vertex:claude-opus-5-5",
            {"ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "us-east5"},
            "https://us-east5-aiplatform.googleapis.com/v1",
        ),
        (
            "azure:claude-opus-5-5",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "acme", "ANTHROPIC_FOUNDRY_API_KEY": "k"},
            "https://acme.services.ai.azure.com/anthropic",
        ),
        (
            "azure:gpt-6-luna",
            {
                "AZURE_OPENAI_ENDPOINT": "https://a.example/openai/responses?api-version=1",
                "AZURE_OPENAI_API_KEY": "k",
            },
            "https://a.example/openai/v1",
        ),
    ],
)
def test_a_cloud_finds_its_address_in_variables_that_install_forwards(set_variables, spec, variables, url):
    with pytest.raises(Refusal, match=r"needs .* Set \w+"):
        check_model(spec, Config())
    set_variables(**variables)
    check_model(spec, Config())
    assert locate(spec, Config()).base_url == url
    assert set(variables) <= set(needed_variables(spec, Config()))


def test_a_provider_of_ones_own_that_bears_a_clouds_name_stays_what_it_was():
    endpoint = locate("azure:m", Config(providers={"azure": {"base_url": "https://a.example/v1"}}))
    assert (endpoint.api, endpoint.base_url) == (api_named("openai-chat"), "https://a.example/v1")


async def test_anthropics_token_is_sent_as_a_bearer(rig_for, server, monkeypatch):
    rig = rig_for("anthropic")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", SECRET)
    await rig.run()
    headers = server.requests[0].headers
    assert (headers["authorization"], headers.get("x-api-key")) == (f"Bearer {SECRET}", None)
    assert "ANTHROPIC_AUTH_TOKEN" in needed_variables("anthropic:m", Config())


async def test_a_providers_headers_are_sent_and_never_shown(rig_for, server, set_variables, api):
    providers = {api: {"headers": {"X-Team": "search", "X-Gateway": "Bearer ${GATEWAY_KEY}"}}}
    rig = rig_for(api, providers=providers)
    with pytest.raises(Refusal, match="GATEWAY_KEY, which is not set"):
        check_model(f"{api}:m", Config(providers=providers))
    set_variables(GATEWAY_KEY=SECRET)
    server.respond = in_turn(Answer(status=401, body={"error": {"message": f"{SECRET} is wrong"}}))
    with pytest.raises(CallFailure, match=r"\[key\] is wrong"):
        await rig.run()
    headers = server.requests[0].headers
    assert (headers["x-team"], headers["x-gateway"]) == ("search", f"Bearer {SECRET}")
    assert "GATEWAY_KEY" in needed_variables(f"{api}:m", Config(providers=providers))


@pytest.mark.parametrize("api", ["anthropic", "openai"])
async def test_an_sdks_custom_headers_go_only_to_its_own_provider(rig_for, server, set_variables, api):
    lines = f"X-Gateway: {SECRET}\nAuthorization: Bearer {SECRET}"
    set_variables(OPENAI_CUSTOM_HEADERS=lines, ANTHROPIC_CUSTOM_HEADERS=lines, OPENAI_ORG_ID=SECRET)
    await rig_for(api).run()
    other = {"api": api, "base_url": server.url, "api_key": "its-own-key"}
    for rig in (
        rig_for(spec="other:m", providers={"other": other}),
        rig_for("ollama"),
        rig_for("openrouter"),
    ):
        await rig.run()
    own, *others = (request.headers for request in server.requests)
    assert (own["x-gateway"], own["authorization"]) == (SECRET, f"Bearer {SECRET}")
    assert SECRET not in str(others)
    assert "its-own-key" in str(others[0])


@pytest.mark.parametrize(("api", "client"), [("anthropic", "AsyncAnthropic"), ("openai", "AsyncOpenAI")])
async def test_an_sdk_that_keeps_its_headers_elsewhere_sends_nothing(
    rig_for, server, monkeypatch, api, client
):
    elsewhere = property(lambda self: self.renamed, lambda self, value: setattr(self, "renamed", value))
    monkeypatch.setattr(f"{api}.{client}._custom_headers", elsewhere, raising=False)
    with pytest.raises(CallFailure, match=f"{api} package has no _custom_headers"):
        await rig_for(api).run()
    assert server.requests == []


class Socks(socketserver.BaseRequestHandler):
    """Connects every client to the model server, whatever it asks for."""

    def handle(self):
        client = self.request
        client.recv(64)
        client.sendall(b"\5\0")
        self.server.ports.append(struct.unpack("!H", client.recv(512)[-2:])[0])
        with socket.create_connection(("127.0.0.1", self.server.model_port)) as model:
            client.sendall(b"\5\0\0\1" + bytes(6))
            while data := (ready := select.select([client, model], [], [])[0][0]).recv(65536):
                (model if ready is client else client).sendall(data)


async def test_a_socks_proxy_carries_the_requests(rig, server, set_variables):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.ports, proxy.model_port, proxy.daemon_threads = [], server.port, True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        set_variables(ALL_PROXY=f"socks5://127.0.0.1:{proxy.server_address[1]}", NO_PROXY="", no_proxy="")
        assert "lighthouse" in await rig.run()
        proxy.shutdown()
    assert proxy.ports == [server.port]


async def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(rig_for, set_variables):
    set_variables(ALL_PROXY=f"socks4://me:{SECRET}@127.0.0.1:1", NO_PROXY="", no_proxy="")
    with pytest.raises(CallFailure, match=r"ALL_PROXY.*socks5://") as failure:
        await rig_for("openai").run()
    assert SECRET not in failure.value.message
