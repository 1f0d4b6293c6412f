"""The connection to the Temporal server. Whatever is wrong with it is a quick `Refusal`."""

import logging
import os
import time
from datetime import timedelta
from functools import cache
from pathlib import Path

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig

from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line

RPC_TIMEOUT = timedelta(seconds=10)
_CONNECT_SECONDS = 10
# While the server is away, each retry would be a line.
_LOGGED = "error,temporalio_client::retry=off"
# A poll lasts a minute, and the server lists a poller for some minutes after its last.
_POLL_SECONDS = 70


async def connect(settings: Temporal) -> Client:
    key, tls = _api_key(settings), _tls(settings)
    try:
        with anyio.fail_after(_CONNECT_SECONDS):
            client = await Client.connect(
                settings.address, namespace=settings.namespace, api_key=key, tls=tls, runtime=_runtime()
            )
            request = DescribeNamespaceRequest(namespace=settings.namespace)
            described = await client.workflow_service.describe_namespace(request)
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        why = one_line(str(error), 300) or f"no answer in {_CONNECT_SECONDS} s"
        raise Refusal(
            f"Temporal at {settings.address}, namespace {settings.namespace}, cannot be used ({why}). "
            "Start the server, or correct address, namespace, tls or api_key_env under [temporal]."
        ) from None
    if not described.namespace_info.capabilities.standalone_activities:
        raise Refusal(
            f"Temporal at {settings.address} does not offer standalone activities in the namespace "
            f"{settings.namespace}. Use server 1.31 or later, with activity.enableStandalone set to true."
        )
    return client


async def pollers(client: Client, queue: str) -> list[str]:
    """The identities of the workers that have asked the queue for a task lately."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    described = await client.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
    since = time.time() - _POLL_SECONDS
    return sorted(poller.identity for poller in described.pollers if poller.last_access_time.seconds > since)


@cache
def _runtime() -> Runtime:
    """Its native core would print by itself, and stdout may be carrying MCP."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(_LOGGED, forwarding)))


def _api_key(settings: Temporal) -> str | None:
    if settings.api_key_env is None:
        return None
    if key := os.environ.get(settings.api_key_env, "").strip():
        return key
    raise Refusal("The variable that api_key_env names under [temporal] is not set. Put the API key in it.")


def _tls(settings: Temporal) -> TLSConfig | bool | None:
    files = (settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file)
    if settings.tls is False or not any(files):
        return settings.tls
    if (settings.tls_cert_file is None) != (settings.tls_key_file is None):
        raise Refusal("Under [temporal], tls_cert_file and tls_key_file go together. Give both.")
    authority, certificate, key = map(_read, files)
    return TLSConfig(server_root_ca_cert=authority, client_cert=certificate, client_private_key=key)


def _read(file: Path | None) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise Refusal(f"{file}, named under [temporal], cannot be read: {error.strerror}.") from None
