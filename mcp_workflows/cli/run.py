"""`mcp-workflows run`."""

import asyncio
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from mcp_workflows.app import App
from mcp_workflows.app.detaching import launch_detached
from mcp_workflows.app.signals import exit_now, exit_requested
from mcp_workflows.cli.exit_codes import FailOn, exit_code
from mcp_workflows.cli.inspect import print_run, run_id_of
from mcp_workflows.cli.options import Json
from mcp_workflows.cli.progress import follow
from mcp_workflows.config.settings import read_dollars, read_tokens
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import SamplingChannel
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch, Reuse
from mcp_workflows.domain.script import EXTENSIONS
from mcp_workflows.domain.tasks import first_of, give_way, task_group
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.findings import Severity
from mcp_workflows.reports.wording import launch_note

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}

Limit = TypeVar("Limit")


def _text(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def run(
    workflow: Annotated[str | None, typer.Argument(metavar="[FILE|NAME]")] = None,
    args: Annotated[str | None, _text("JSON", "The script's args. Text that is not JSON stays text.")] = None,
    args_file: Annotated[Path | None, _text("FILE", "Read the args from this file instead.")] = None,
    model: Annotated[str | None, _text("SPEC", "Such as anthropic:claude-haiku-4-5, codex or mock.")] = None,
    resume: Annotated[str | None, _text("RUN", "Go on from this run, or from `latest`.")] = None,
    reuse: Annotated[Reuse, typer.Option(help="Which recorded answers a resume may reuse.")] = "current",
    retry_failed: Annotated[bool, typer.Option(help="On resume, run failed calls again.")] = True,
    access: Annotated[Access | None, typer.Option(help="What agents may do. Default: read.")] = None,
    web: Annotated[bool | None, typer.Option(help="Let agents search and fetch the web.")] = None,
    cwd: Annotated[str | None, _text("FOLDER", "Where agents work.")] = None,
    language: Annotated[str | None, _text("NAME", "javascript or python.")] = None,
    concurrency: Annotated[int | None, _text("N", "Agents at once.")] = None,
    budget_tokens: Annotated[str | None, _text("N", "Output tokens, such as 500k, or off.")] = None,
    budget_usd: Annotated[str | None, _text("N", "New spend in USD, or off.")] = None,
    timeout: Annotated[str | None, _text("TIME", "Stop the run after 90 (seconds), 20m or 2h.")] = None,
    economy: Annotated[bool | None, typer.Option(help="Use the providers' slower, cheaper service.")] = None,
    allow_host: Annotated[list[str] | None, _text("HOST", "Let commands reach it. Repeatable.")] = None,
    pass_env: Annotated[list[str] | None, _text("NAME", "Give commands this variable. Repeatable.")] = None,
    write_path: Annotated[list[str] | None, _text("PATH", "Let commands write there. Repeatable.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Forecast calls and cost; spend nothing.")
    ] = False,
    answers: Annotated[
        Path | None, _text("FILE", "For --dry-run: JSON with an answer, or null, by label or pattern.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Leave it running in the background.")] = False,
    fail_on: FailOn = None,
    json: Json = False,
) -> None:
    """Run a script or a saved workflow. Exits 0 if completed, 3 if with errors, 2 if refused, else 1."""
    if workflow is None and resume is None:
        raise Refusal(
            "Give a script file, a saved workflow's name (see mcp-workflows list), or --resume RUN."
        )
    if detach and fail_on:
        raise Refusal(f"--detach exits before there are findings. Use: status RUN --wait --fail-on {fail_on}")
    tokens = _limit("--budget-tokens", budget_tokens, read_tokens)
    usd = _limit("--budget-usd", budget_usd, read_dollars)
    is_file = workflow is not None and names_a_file(workflow)
    launch = Launch(
        project=Path.cwd(),
        script_path=workflow if is_file else None,
        name=None if is_file else workflow,
        language=language,
        args=_args(args, args_file),
        choices=Choices(
            model,
            access,
            web,
            cwd,
            concurrency,
            tokens,
            usd,
            economy,
            allowed_hosts=tuple(allow_host) if allow_host else None,
            pass_env=tuple(pass_env) if pass_env else None,
            write_paths=tuple(write_path) if write_path else None,
        ),
        resume=resume and run_id_of(resume),
        reuse=reuse,
        retry_failed=retry_failed,
        dry_run=dry_run,
        answers=_text_of(answers, "--answers") if answers else None,
        timeout_seconds=_limit("--timeout", timeout, _read_seconds),
        from_user=True,
        attended=sys.stdin is not None and sys.stdin.isatty(),
    )
    if detach:
        print_run(App().find(asyncio.run(launch_detached(launch))), json=json)
    else:
        asyncio.run(run_here(launch, fail_on, json=json))


def names_a_file(text: str) -> bool:
    path = Path(text)
    return len(path.parts) > 1 or path.suffix in (*EXTENSIONS.values(), ".mjs") or os.path.isfile(text)  # noqa: PTH113


def _args(text: str | None, file: Path | None) -> str | None:
    if file is None:
        return text
    if text is not None:
        raise Refusal("Give --args or --args-file, not both.")
    text = _text_of(file, "--args-file")
    try:
        if file.suffix.lower() == ".json":
            json.loads(text, parse_constant=_no_number)
    except (ValueError, RecursionError) as error:
        raise Refusal(
            f"{file} is not valid JSON: {error}. Mend it, or rename it to pass it as text."
        ) from None
    return text


def _text_of(file: Path, flag: str) -> str:
    try:
        data = file.read_bytes()
        return data.decode(json.detect_encoding(data))
    except (OSError, UnicodeDecodeError) as error:
        raise Refusal(f"{flag} needs a UTF-8 file that can be read: {error}.") from None


def _no_number(word: str) -> NoReturn:
    raise ValueError(f"it holds {word}, where JSON needs null, a number or text")


def _read_seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|)", text.strip().lower())
    if not found or not float(found[1]):
        raise ValueError("write a time above zero, such as 90 (seconds), 20m or 2h")
    return float(found[1]) * _UNIT_SECONDS[found[2][:1]]


def _limit(flag: str, text: str | None, read: Callable[[str], Limit]) -> Limit | None:
    try:
        return None if text is None else read(text)
    except ValueError as error:
        raise Refusal(f"{flag}: {error}.") from None


async def run_here(
    launch: Launch,
    fail_on: Severity | None = None,
    *,
    json: bool = False,
    sampling: SamplingChannel | None = None,
    after_success: str = "",
) -> None:
    signalled = exit_requested()
    async with task_group() as progress, App() as app:
        # The sandbox starts while the engine is imported and the launch is checked.
        app.warm()
        await give_way()
        run = await app.launch(launch, sampling)
        print(printable(f"Started {run.folder.run_id}. {launch_note(run)}"), file=sys.stderr, flush=True)
        progress.start_soon(follow, run)
        await first_of(run.closed, signalled.wait)
    print_run(run, json=json)
    if not (code := exit_code(run, fail_on)) and after_success:
        print(after_success)
    exit_now(code)
