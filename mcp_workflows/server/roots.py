"""The project: the client's root, else the folder where the server started."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import anyio
import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

from mcp_workflows.domain.text import one_line
from mcp_workflows.server.peer import Context, can_push, capabilities

_KEY = "roots"
_ANSWER_SECONDS = 5
_NAMED_ROOTS = 3
_URI = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]+):(?://(?P<host>[^/]*))?(?P<path>.*)", re.IGNORECASE)
_SLASH_BEFORE_DRIVE = re.compile(r"^/(?=[a-z]:)", re.IGNORECASE)


@dataclass(frozen=True)
class Project:
    path: Path
    # What the assistant must be told if this may not be the folder that the client meant.
    note: str = ""
    # False if `path` only stands in for a project, so that a launch must name its own folder.
    known: bool = True


class _RawRoot(BaseModel):
    uri: str


class _RawRoots(BaseModel):
    """The SDK's own type rejects the whole answer if one root is not a `file:` URI."""

    roots: list[_RawRoot]


class Roots:
    """Knows the project. A root that cannot be used is named, and never replaced in silence."""

    def __init__(self) -> None:
        self._started_in = Path.cwd()
        self._without_roots = Project(self._started_in)
        if (plugin := os.environ.get("PLUGIN_ROOT")) and Path(plugin).resolve() == self._started_in:
            note = "The client started this server in the plugin's own folder and names no project."
            self._without_roots = _no_project(note)
        self.latest = self._without_roots
        self._has_named_root = False

    def question(
        self, context: Context, params: types.InputResponseRequestParams
    ) -> types.InputRequiredResult | None:
        """What to reply with first, if that is the only way to learn the roots."""
        if capabilities(context).roots is None or can_push(context) or params.request_state:
            return None
        return types.InputRequiredResult(input_requests={_KEY: types.ListRootsRequest()}, request_state=_KEY)

    async def take_answer(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Middleware that takes the answer to `question` out of a request before the SDK can reject it."""
        params = ctx.params or {}
        if params.get("requestState") != _KEY:
            return await call_next(ctx)
        responses = params.get("inputResponses")
        try:
            self._choose(_RawRoots.model_validate(responses.get(_KEY) if isinstance(responses, dict) else {}))
        except ValidationError:
            self._go_without("its answer was malformed")
        return await call_next(replace(ctx, params={**params, "inputResponses": {}}))

    async def project(self, context: Context) -> Project:
        if capabilities(context).roots is not None and can_push(context):
            try:
                with anyio.fail_after(_ANSWER_SECONDS):
                    self._choose(await context.session.send_request(types.ListRootsRequest(), _RawRoots))
            except MCPError as error:
                self._go_without(one_line(error.message, 100))
            except TimeoutError:
                self._go_without(f"no answer within {_ANSWER_SECONDS} s", may_answer=True)
            except ValidationError:
                self._go_without("its answer was malformed")
        return self.latest

    def _go_without(self, why: str, *, may_answer: bool = False) -> None:
        note = f"The client did not give its roots ({why})"
        if may_answer or self._has_named_root or not self._without_roots.known:
            # The user may have opened another project since, and work must not go to the one before.
            self.latest = _no_project(f"{note}, so the project is not known. Try again.")
        else:
            self.latest = Project(self._started_in, f"{note}, so the project is {self._started_in}.")

    def _choose(self, answer: _RawRoots) -> None:
        self._has_named_root |= bool(answer.roots)
        found = {root.uri: self._folder(root.uri) for root in answer.roots}
        folders = [folder for folder in found.values() if folder]
        unusable = [repr(one_line(uri, 150)) for uri, folder in found.items() if not folder]
        note = f"The client's root {', '.join(unusable[:_NAMED_ROOTS])} is no folder on this machine."
        if folders:
            around_us = [folder for folder in folders if self._started_in.is_relative_to(folder)]
            chosen = (around_us or folders)[0]
            self.latest = Project(chosen, f"{note} The project is {chosen}." if unusable else "")
        else:
            self.latest = _no_project(note) if unusable else self._without_roots

    def _folder(self, uri: str) -> Path | None:
        text, is_local = root_path(uri, windows=os.name == "nt")
        try:
            if not Path(text).is_absolute() or not (path := Path(text).resolve()).is_dir():
                return None
        except (OSError, ValueError, RuntimeError):
            return None
        # An editor may name a folder by a remote address and still start us inside it.
        return path if is_local or (path.name and self._started_in.is_relative_to(path)) else None


def _no_project(note: str) -> Project:
    # The home folder is never a workspace, and has no saved workflows of a project.
    return Project(Path.home().resolve(), note, known=False)


def root_path(root: str, *, windows: bool) -> tuple[str, bool]:
    """The path in a URI or in a bare path, and whether it is meant for this machine."""
    path, is_local = root, True
    if uri := _URI.fullmatch(root):
        path, is_local = unquote(uri["path"]), uri["scheme"].lower() == "file"
        host = unquote(uri["host"] or "")
        if is_local and host.lower() not in ("", "localhost"):
            if windows:
                path = host + path if host.endswith(":") else f"//{host}{path}"
            else:
                is_local = False
    return _SLASH_BEFORE_DRIVE.sub("", path) if windows else path, is_local
