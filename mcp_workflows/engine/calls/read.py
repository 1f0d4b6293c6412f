"""`read()`: a file of the workspace, as text or as rows."""

import json
from pathlib import Path
from typing import Any

from anyio import to_thread

from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.limits import MAX_ARGS_BYTES, MIB
from mcp_workflows.domain.options import ReadOptions
from mcp_workflows.domain.rows import rows_of
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.workspace.access.paths import readable


class ReadWork(Work):
    """Its value is null if there is no such file."""

    function = "read"
    options: ReadOptions

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        self.prompt, self.options = self.read_text(request.subject), self.read_options(ReadOptions)

    async def run(self, running: RunningCall) -> Any:
        await running.link.before_tool("read")
        try:
            text = await to_thread.run_sync(_text_of, readable(self.scope, self.prompt))
            if text is None:
                return None
            text = (await self.context.plan.folders.secrets.found()).mask(text)
            return await to_thread.run_sync(rows_of, self.prompt, text) if self.options.rows else text
        except Refusal as refusal:
            raise CallFailure(Cause.COMMAND, str(refusal)) from None
        except (OSError, ValueError, RecursionError) as error:
            problem = "it is not UTF-8. Save it as that" if isinstance(error, UnicodeError) else error
            raise CallFailure(
                Cause.COMMAND, f"{one_line(self.prompt, 200)} cannot be read: {problem}."
            ) from None


def _text_of(file: Path) -> str | None:
    if not file.exists():
        return None
    # To open a pipe would wait for ever.
    if not file.is_file() or file.stat().st_size > MAX_ARGS_BYTES:
        raise ValueError(f"it is no file of up to {MAX_ARGS_BYTES // MIB} MiB")
    data = file.read_bytes()
    return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
