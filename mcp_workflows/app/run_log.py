"""Keeps the warnings and tracebacks of this process in the folder of each run that it owns."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import printable

VARIABLE = "MCP_WORKFLOWS_LOG"

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|HEADERS|AUTH", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s]+(?=@)")
# Anything shorter is a placeholder, and may well be an ordinary word.
_SHORTEST_SECRET = 8
_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")

# The log of the run whose task is running. What is logged outside any run goes to all of them.
_CURRENT: ContextVar["_RunLog | None"] = ContextVar("run_log", default=None)


def log_level() -> int:
    name = os.environ.get(VARIABLE, "").strip().lower() or "info"
    if name not in _LEVELS:
        raise Refusal(f"{VARIABLE} is {name!r}. Set it to one of {', '.join(_LEVELS)}, or leave it unset.")
    return _LEVELS[name]


class _RunLog(logging.Handler):
    def __init__(self, path: Path, config: Config) -> None:
        super().__init__()
        self._path = path
        self._config = config

    def emit(self, record: logging.LogRecord) -> None:
        # The SDKs' detail holds whole requests, with their headers.
        is_wanted = record.levelno >= logging.WARNING or record.name.startswith("mcp_workflows")
        if is_wanted and _CURRENT.get() in (None, self):
            text = _URL_PASSWORD.sub("[hidden]", _FORMAT.format(record))
            for secret in _secrets(self._config):
                text = text.replace(secret, "[hidden]")
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.write(f"{printable(text)}\n")


@contextmanager
def run_log(path: Path, config: Config) -> Iterator[None]:
    _set_up()
    logging.getLogger("mcp_workflows").setLevel(log_level())
    token = _CURRENT.set(log := _RunLog(path, config))
    logging.root.addHandler(log)
    try:
        yield
    finally:
        logging.root.removeHandler(log)
        _CURRENT.reset(token)


@cache
def _set_up() -> None:
    logging.captureWarnings(True)
    # Python uses it only while there is no other handler.
    if not logging.root.handlers and logging.lastResort:
        logging.root.addHandler(logging.lastResort)


def _secrets(config: Config) -> list[str]:
    names = {*config.pass_env, *(provider.api_key_env for provider in config.providers.values())}
    values = [value for name, value in os.environ.items() if name in names or _SECRET_NAME.search(name)]
    for provider in config.providers.values():
        values += [provider.api_key or "", *(provider.headers or {}).values()]
    for server in config.mcp_servers.values():
        values += [*server.env.values(), *server.headers.values()]
    words = {word for value in values for word in (value, *value.split()) if len(word) >= _SHORTEST_SECRET}
    return sorted(words, key=len, reverse=True)
