"""Claude on Amazon Bedrock."""

import json
import struct
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING
from zlib import crc32

from mcp_workflows.agents.models.anthropic import ClaudeOnCloud, MessagesStream, claude_on, client_options
from mcp_workflows.agents.models.api import Connection, Endpoint, checked_region, first_set, missing_extra
from mcp_workflows.agents.models.streams import Stream, parsed
from mcp_workflows.config.settings import Provider
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal

if TYPE_CHECKING:
    import httpx2
    from anthropic import AsyncAnthropicBedrock

_STRING = 7
_CHUNK_HEADERS = b"".join(
    struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name, _STRING, len(value), value)
    for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"))
)


class Bedrock(ClaudeOnCloud):
    url = "https://bedrock-runtime.us-east-1.amazonaws.com"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    example_model = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    other_variables = (
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        *("AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        "AWS_EC2_METADATA_DISABLED",
    )
    listed_as = "aws"
    # These errors come in mid-stream, with no HTTP status.
    error_phrases = (
        ("throttlingException", Cause.THROTTLED),
        ("serviceUnavailableException", Cause.OVERLOADED),
        ("(internalServer|modelStreamError|modelTimeout)Exception", Cause.CONNECTION),
    )
    how_to_sign_in = (
        "Check your AWS credentials (aws sso login, AWS_PROFILE), or set AWS_BEARER_TOKEN_BEDROCK."
    )

    def check_name(self, provider: str, model: str) -> None:
        if not ("claude" in model or model.startswith("arn:")):
            raise Refusal(
                f"bedrock serves Claude, as in {provider}:{self.example_model}. For another maker's model, "
                "add a provider to config.toml whose base_url is Bedrock's OpenAI-compatible address."
            )

    def check_installed(self, endpoint: Endpoint) -> None:
        if not find_spec("boto3"):
            raise missing_extra(endpoint, "bedrock")

    def region_and_project(self, provider: str, entry: Provider) -> tuple[str | None, str | None]:
        if region := entry.region or first_set("AWS_REGION", "AWS_DEFAULT_REGION"):
            return checked_region(region, "bedrock"), None
        raise Refusal(
            f"{provider} needs a region. Set AWS_REGION, or region under [providers.{provider}] "
            "in config.toml."
        )

    def default_url(self, provider: str, region: str | None) -> str:
        return f"https://bedrock-runtime.{region}.amazonaws.com"

    def needs_key(self, url: str, entry: Provider) -> bool:
        return False

    def can_search(self, model: str) -> bool:
        return False

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from anthropic import AsyncAnthropicBedrock

        client = AsyncAnthropicBedrock(**client_options(endpoint, http, aws_region=endpoint.region))
        # With none it signs with the AWS credentials, rather than take a key that is not this entry's.
        client.api_key = endpoint.key
        return Connection(claude_on(client, endpoint), None if endpoint.key else _signer(client))

    def stream(self) -> Stream:
        return BedrockStream()

    def lacks_credentials(self, error: Exception) -> bool:
        return type(error).__module__ == "botocore.exceptions"


def _signer(client: "AsyncAnthropicBedrock") -> Callable[[], str | None]:
    """The SDK's own session lasts as long as the process, and so would the keys that it read from a file."""
    import boto3  # type: ignore[import-untyped]
    from botocore import exceptions  # type: ignore[import-untyped]

    session = boto3.Session(region_name=client.aws_region)
    # A session is not safe to share among threads.
    lock = threading.Lock()

    def authorize() -> str | None:
        with lock:
            try:
                if (credentials := session.get_credentials()) is None:
                    raise exceptions.NoCredentialsError
                keys = credentials.get_frozen_credentials()
            except exceptions.BotoCoreError as error:
                # botocore wraps the failure to reach a container's or a sign-in's service in one of its own.
                unreachable = (exceptions.ConnectionError, exceptions.HTTPClientError)
                inner: BaseException | None = error
                while inner and not isinstance(inner, unreachable):
                    inner = inner.__context__
                if inner is None:
                    raise
                raise CallFailure(Cause.CONNECTION, "AWS's service for credentials did not answer.") from None
            client.aws_access_key, client.aws_secret_key = keys.access_key, keys.secret_key
            client.aws_session_token = keys.token
            return client.aws_session_token

    return authorize


class BedrockStream(MessagesStream):
    """Anthropic's events in the binary frames that Bedrock puts around them."""

    def __init__(self) -> None:
        # Only the bedrock extra installs it.
        from botocore.eventstream import EventStreamBuffer  # type: ignore[import-untyped]

        super().__init__()
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> bytes:
        self._frames.add_data(chunk)
        for frame in self._frames:
            if kind := frame.headers.get(":exception-type") or frame.headers.get(":error-code"):
                said = frame.headers.get(":error-message") or parsed(frame.payload).get("message")
                self._parse(json.dumps({"type": "error", "error": {"type": kind, "message": said}}).encode())
            else:
                self._parse(b64decode(parsed(frame.payload)["bytes"]))
        return self._taken()

    def _frame(self, data: bytes, name: str | None) -> bytes:
        payload = b'{"bytes":"%b"}' % b64encode(data)
        lengths = struct.pack("!II", len(_CHUNK_HEADERS) + len(payload) + 16, len(_CHUNK_HEADERS))
        frame = lengths + struct.pack("!I", crc32(lengths)) + _CHUNK_HEADERS + payload
        return frame + struct.pack("!I", crc32(frame))


API = Bedrock()
