"""One file for each API and cloud: its address, connection, settings, stream and errors.

To add one, write `NAME.py` here with an `API` in it, and add NAME to `ApiName` in config/settings.py.
These files are read to check a model's spec, so they import their SDK only when they connect.
"""

from importlib import import_module
from typing import get_args

from mcp_workflows.agents.models.api import Api
from mcp_workflows.config.settings import ApiName

API_NAMES: tuple[str, ...] = get_args(ApiName)


def api_named(name: str) -> Api:
    api: Api = import_module(f"{__name__}.{name.replace('-', '_')}").API
    return api
