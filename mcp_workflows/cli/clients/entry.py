"""Our entry in a client's settings. What the user added to it stays, and no key's value is ever written."""

import math
import os
import re
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from mcp_workflows.cli.clients.catalog import Client
from mcp_workflows.cli.clients.settings_file import SettingsFile
from mcp_workflows.cli.clients.variables import PATH_VARIABLES, needed_variables
from mcp_workflows.config.home import APP_NAME, Home
from mcp_workflows.config.settings import Config, ModelChoice

SERVER_NAME = "workflows"
MODEL_VARIABLE = "MCP_WORKFLOWS_MODEL"
HOME_VARIABLE = "MCP_WORKFLOWS_HOME"

_REFERENCE = re.compile(r"(?:\$\{(?:env:)?|\{env:)(\w+)\}|\$(\w+)")
_TOOL_TIMEOUT_SECONDS = 300
_TIMEOUT_MARGIN_SECONDS = 10


def server_command() -> list[str]:
    """Starts this very installation, whatever PATH is."""
    script = Path(sysconfig.get_path("scripts"), APP_NAME + sysconfig.get_config_var("EXE"))
    # -P keeps the project's own files from being imported in place of ours.
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "mcp_workflows"]


@dataclass(frozen=True)
class ServerEntry:
    client: Client
    fields: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, client: Client, file: SettingsFile) -> "ServerEntry":
        keys = (client.section, SERVER_NAME)
        return cls(client, file.section(*keys), file.section(*keys, client.env_key))

    @property
    def command(self) -> list[str]:
        return [str(word) for word in (*self._list("command"), *self._list("args"))]

    @property
    def model(self) -> str | None:
        return str(self.env.get(MODEL_VARIABLE) or "").strip() or None

    @property
    def is_foreign(self) -> bool:
        """Whether another server has our name."""
        ours = MODEL_VARIABLE in self.env or re.search("mcp[-_]workflows", " ".join(self.command))
        return not ours and any(key in self.fields for key in ("command", "url", "httpUrl"))

    @property
    def is_wrapped(self) -> bool:
        """Whether the user starts the server through another program, such as a secret manager."""
        program = PureWindowsPath(self.command[0]).stem if self.command else APP_NAME
        return program != APP_NAME and not program.startswith("python")

    @property
    def is_disabled(self) -> bool:
        return self.fields.get("enabled") is False or self.fields.get("disabled") is True

    @property
    def has_own_source(self) -> bool:
        """Whether the server gets variables from somewhere that cannot be seen from here."""
        return self.is_wrapped or "envFile" in self.fields

    @property
    def environment(self) -> dict[str, str]:
        """The variables that the entry sets, with references to the user's own filled in."""
        return {
            name: _REFERENCE.sub(lambda found: os.environ.get(found[1] or found[2], ""), str(value or ""))
            for name, value in self.env.items()
            if name.isidentifier()
        }

    def default_model(self, config: Config) -> str | None:
        """What the server would run agents on. None means sampling, if the client offers it."""
        inherited = None if self.withholds(MODEL_VARIABLE) else os.environ.get(MODEL_VARIABLE)
        standard = config.tiers.get("standard", ModelChoice())
        return self.environment.get(MODEL_VARIABLE, inherited) or config.model or standard.model

    def withholds(self, variable: str) -> bool:
        passed = variable in self.env or variable in self._forwarded
        return self.client.strips(variable) and not passed

    def changes(self, model: str | None, config: Config) -> dict[str, Any]:
        """What to merge into the settings file. Without `model`, the entry keeps its own, if any."""
        client = self.client
        fields = {} if self.is_wrapped else self._command_fields()
        fields |= {key: value for key, value in client.defaults.items() if key not in self.fields}
        fields |= self._timeout(config)

        env = {MODEL_VARIABLE: model} if model else {}
        if os.environ.get(HOME_VARIABLE) and HOME_VARIABLE not in self.env:
            env[HOME_VARIABLE] = str(Home.locate().config_dir)
        withheld = list(filter(self.withholds, needed_variables(model or self.default_model(config), config)))
        if client.forward_list:
            fields |= {client.forward_list: [*self._forwarded, *withheld]} if withheld else {}
        elif client.reference:
            env |= {name: client.reference.replace("NAME", name) for name in withheld}
        else:
            env |= {name: os.environ[name] for name in withheld if name in PATH_VARIABLES}
        return {client.section: {SERVER_NAME: fields | ({client.env_key: env} if env else {})}}

    def _command_fields(self) -> dict[str, Any]:
        program, *arguments = server_command()
        if self.client.command_is_list:
            return {"command": [program, *arguments]}
        return {"command": program, "args": arguments}

    def _timeout(self, config: Config) -> dict[str, int]:
        """Long enough for the longest wait of a tool call."""
        if not self.client.timeout:
            return {}
        key, per_second = self.client.timeout
        least = math.ceil(config.max_wait_seconds) + _TIMEOUT_MARGIN_SECONDS
        current = self.fields.get(key)
        if isinstance(current, int | float) and current >= least * per_second:
            return {}
        return {key: max(least, _TOOL_TIMEOUT_SECONDS) * per_second}

    @property
    def _forwarded(self) -> list[Any]:
        return self._list(self.client.forward_list) if self.client.forward_list else []

    def _list(self, key: str) -> list[Any]:
        value = self.fields.get(key, [])
        return value if isinstance(value, list) else [value]
