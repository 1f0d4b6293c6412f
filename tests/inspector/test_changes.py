from typing import get_args

import pytest

from mcp_workflows.domain.change import ChangeStatus, Stage
from mcp_workflows.domain.finding import Finding
from mcp_workflows.inspector.styles import badge
from mcp_workflows.reports.html import style_sheet
from tests.support import ledger
from tests.support.repository import make_repository

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_changes_come_first_and_open_their_diff_and_transcripts(workflows, model, watch, project):
    make_repository(project, ledger.PROJECT)
    model.respond = ledger.respond
    done = await workflows.run(ledger.SCRIPT, args=[ledger.PLAN[0], ledger.PLAN[2]], access="write")
    async with watch(done.run) as terminal:
        await terminal.shows(
            "Branch export +2 of 2 landed",
            "To merge it: git -C",
            r"! csv +✓ landed +1 passed +approved +2 +\+2 -3",
            "deleted: ledger/old_export.py",
        )
        await terminal.press("enter")
        await terminal.shows(r"ledger/old_export.py \+0 -2 \[deleted", r"-def export\(entries\):")
        await terminal.press("c")
        await terminal.shows("csv: Prompt", "Write an entry as a line of CSV")
        await terminal.press("escape", "tab", "enter", "enter")
        await terminal.shows("Format cents as dollars", "c conversation")


def test_every_state_of_a_change_and_every_finding_can_be_drawn():
    for state in {*get_args(ChangeStatus), *get_args(Stage), *get_args(Finding)} - {"approved"}:
        assert badge(state).plain.endswith(state.replace("_", " "))
        assert f".{state}" in style_sheet()
