import json

import pytest
from textual.events import Key

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

TWO_SLOW = "return await parallel([() => agent('slow one'), () => agent('slow two')])"


async def test_a_run_stops_only_once_that_is_confirmed(workflows, model, watch):
    run = await workflows.start(TWO_SLOW)
    async with watch(run) as terminal:
        await terminal.shows("2 running")
        await terminal.press("x")
        await terminal.shows(f"Stop {run.folder.run_id}", "y yes")
        await terminal.press("n", "p")
        await terminal.shows("‖ paused")
        await terminal.press("x")
        await terminal.shows("y yes")
        await terminal.press("y")
        await terminal.shows("■ stopped", "2/2 settled")
        await terminal.press("x")
        await terminal.shows(r"This run is over \(stopped\)")
    assert (await workflows.finish(run)).status == "stopped"


async def test_a_run_paused_from_the_list_starts_nothing_until_it_continues(workflows, model, watch):
    run = await workflows.start(TWO_SLOW, concurrency=1)
    await model.until(1)
    async with watch() as terminal:
        await terminal.shows("1 run, 1 live", "0/2")
        await terminal.press("p")
        await terminal.shows("‖ paused", "p continue")
        model.release.set()
        await terminal.shows("1/2")
        assert len(model.requests) == 1
        await terminal.press("p")
        await terminal.shows("✓ completed", "2/2")
    assert (await workflows.finish(run)).result == ["Answer to slow one", "Answer to slow two"]


async def test_skip_and_retry_act_on_the_chosen_call(workflows, model, watch):
    run = await workflows.start(TWO_SLOW)
    await model.until(2)
    async with watch(run) as terminal:
        await terminal.shows("2 running")
        await terminal.press("s")
        await terminal.shows("Choose a call first")
        await terminal.press("l", "r")
        assert (await model.until(3))[2].last_prompt == "slow one"
        await terminal.press("j", "s")
        await terminal.shows("» skipped  #2")
        await terminal.press("r")
        await terminal.shows(r"Call 2 is over \(skipped\)")
    model.release.set()
    assert (await workflows.finish(run)).result == ["Answer to slow one", None]


async def test_questions_are_answered_by_choice_and_by_text(workflows, watch):
    run = await workflows.start(
        """const choices = ['no', '[red]test', 'live']
        const where = await ask('Ship [b]where[/b]?', {choices, default: '[red]test'})
        return [where, await ask('Which tag?', {default: 'v1'})]""",
        model="mock",
    )
    async with watch(run) as terminal:
        await terminal.shows(r"\? Ship \[b\]where\[/b\]\?", "a answer")
        await terminal.press("a")
        await terminal.shows("Question #1", r"\[red\]test")
        await terminal.press("escape")
        assert list(run.state().questions) == [1]
        await terminal.press("a", "j", "enter")
        await terminal.shows(r"\? Which tag")
        await terminal.press("l", "G", "enter")
        await terminal.shows("Question #2", "v1")
        # In a text field these letters are no commands.
        await terminal.press(*"qx", "enter")
        await terminal.shows("✓ completed")
    assert (await workflows.finish(run)).result == ["live", "qx"]


async def test_the_report_is_written_and_replaces_no_file_unasked(workflows, watch, project, monkeypatch):
    monkeypatch.chdir(project)
    outcome = await workflows.run("return await agent('hi')", model="mock")
    kept = project / "a.jsonl"
    kept.write_text("mine")
    async with watch(outcome.run) as terminal:
        # Long enough for the first notice to be there still when the second comes.
        terminal.pilot.app.NOTIFICATION_TIMEOUT = 120
        await terminal.press("w", "enter")
        await terminal.shows("Wrote")
        assert (project / f"{outcome.id}.html").read_text().startswith("<!doctype html>")
        for reply in "ny":
            assert kept.read_text() == "mine"
            await terminal.press("w", *"a.jsonl", "enter")
            await terminal.shows("Replace the file")
            await terminal.press(reply)
        await terminal.shows(r"(?s)Wrote.*Wrote")
        await terminal.press("w", *"b.pdf", "enter")
        await terminal.shows("No format goes by .pdf")
    assert json.loads(kept.read_text().splitlines()[0])["kind"] == "run_started"


async def test_a_held_key_closes_a_dialog_once(workflows, watch):
    run = await workflows.start("return await ask('Name?', {default: 'x'})", model="mock")
    async with watch(run) as terminal:
        await terminal.shows("a answer")
        await terminal.press("a")
        await terminal.shows("Question #1")
        # Faster than the pilot, which lets each key settle.
        for _ in range(5):
            terminal.pilot.app.post_message(Key("enter", None))
        await terminal.shows("✓ completed", "1/1 settled")
    assert (await workflows.finish(run)).result == "x"


async def test_a_long_question_can_be_read_to_its_end_beside_its_choices(workflows, watch):
    script = "await ask('step\\n'.repeat(14) + 'the last line', {choices: ['go', 'halt']})"
    async with watch(await workflows.start(script, model="mock")) as terminal:
        await terminal.shows("a answer")
        await terminal.press("a")
        await terminal.shows("halt", "page down read on")
        await terminal.press("pagedown")
        await terminal.shows("│  the last line", "halt")


async def test_a_message_goes_to_the_chosen_agent_or_to_all(workflows, model, watch):
    run = await workflows.start(TWO_SLOW)
    await model.until(2)
    async with watch(run) as terminal:
        await terminal.shows("2 running")
        await terminal.press("m")
        await terminal.shows("Message to every running agent")
        await terminal.press(*"all", "enter")
        await terminal.shows("Sent")
        await terminal.press("l", "j", "enter")
        await terminal.shows("slow two", "c conversation")
        await terminal.press("m")
        await terminal.shows("Message to call 2")
        await terminal.press(*"[b]you", "enter")
        await terminal.shows(r"\[b\]you")
    model.release.set()
    one, two = (await workflows.finish(run)).result
    assert one.endswith("all") and two.endswith("[b]you")
