import json
import threading

import pytest
from rich.cells import cell_len

from mcp_workflows.inspector.pager import Block, Typesetter
from tests.support.model_server import Answer, Call, in_turn

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

AUDIT = """export const meta = {name: 'audit', description: 'Audits', phases: ['Find', 'Verify', 'Later']}
phase('Find')
await parallel(['first', 'bad', 'third'].map(label => () => agent(`Look at ${label}`, {label})))
phase('Verify')
log('found three')
return {verdict: await agent('Check it', {label: 'check', tier: 'deep'})}"""


async def test_keys_lead_from_the_list_to_one_call_and_back(workflows, model, watch):
    await workflows.run(AUDIT)
    async with watch() as terminal:
        await terminal.shows(r"! with errors +audit +\w{6} Verify +4/4 +\S+ +\$0\.\d+")
        await terminal.press("enter")
        await terminal.shows("Failures: 1 model_refused", r"✗ Find +3/3", r"✓ Verify +1/1", "· Later")
        await terminal.press("j", "down")
        await terminal.shows(r"Verify[^│]*│\s*\n", r"4 check +gpt-5\.2 +120", "deep → openai-chat:gpt-5.2")
        await terminal.press("k", "right", "G")
        await terminal.shows("▌✓  3 third")
        await terminal.press("f")
        await terminal.shows("▌✗  2 bad", "model_refused: ")
        await terminal.press("g", "l")
        await terminal.shows(r"Prompt\s+Look at first", r"Answer\s+Answer to Look at first")
        assert terminal.text.count("Answer to") == 1
        await terminal.press("h", "escape")
        await terminal.shows("▌✗ Find")
        await terminal.press("o")
        await terminal.shows("model_refused: 1 call")
        await terminal.press("G")
        await terminal.shows("found three", '"verdict": "Answer to Check it"')
        await terminal.press("escape", "question_mark")
        await terminal.shows("move a page", "quit; runs go on")
        await terminal.press("escape", "left")
        await terminal.shows("1 run")
        await terminal.press("q")
        assert terminal.pilot.app.return_code == 0


async def test_a_transcript_is_followed_as_it_grows_and_c_shows_it_whole(workflows, model, watch, project):
    (project / "a.txt").write_text("".join(f"row {number}\n" for number in range(1, 41)))
    reads, answers = threading.Event(), threading.Event()
    calls = [Call("read", {"path": "a.txt"})] * 5
    model.respond = in_turn(
        "Noted.", Answer("Reading.", calls=calls, hold=reads), Answer("Forty rows.", hold=answers)
    )
    run = await workflows.start(
        "await agent('Remember this', {label: 'a'}); return await agent('Count rows', {resume: 'a'})"
    )
    async with watch(run) as terminal:
        await terminal.shows("1/2 settled")
        await terminal.press("l", "j", "enter")
        await terminal.shows("● running  #2", r"Prompt\s+Count rows")
        reads.set()
        await terminal.shows("Result read", "c shows all", "5 tool calls")
        answers.set()
        await terminal.shows("✓ succeeded", "5 tool calls", r"Answer\W+Forty rows")
        assert "Count rows  " not in terminal.text.split("\n", 3)[3]
        await terminal.press("c")
        await terminal.shows("c in short")
        await terminal.press("G")
        await terminal.shows("row 40")
        await terminal.press("g")
        await terminal.shows(r"Prompt \(earlier call\)\W+Remember this", "Noted.")


async def test_replayed_calls_are_marked_and_cost_nothing(workflows, model, watch):
    first = await workflows.run("return await agent('once')")
    again = await workflows.run(resume=first.id)
    async with watch(again.run) as terminal:
        await terminal.shows(r"↺  1 once .* replayed", r"0 tokens · \$0\.00")
        await terminal.press("c")
        await terminal.shows("Answer to once")


async def test_the_cursor_stays_on_its_run_when_another_starts(workflows, watch):
    async with watch() as terminal:
        await terminal.shows("No runs yet")
        await terminal.press("enter", "x", "p", "w", "G")
        first = await workflows.run("return 1", model="mock")
        await terminal.shows("1 run")
        await workflows.run("return 2", model="mock")
        await terminal.shows("2 runs", f"▌.*{first.id[-6:]}")


async def test_a_damaged_run_says_why_and_hides_no_other(workflows, watch):
    await workflows.run("return 1", model="mock")
    broken = await workflows.run("return 2", model="mock")
    broken.run.folder.journal.write_bytes(b"not a database" * 100)
    async with watch(broken.run) as terminal:
        await terminal.shows(r"cannot\s+be\s+read", r"Restore\s+it")
        await terminal.press(*"ljcfsrapo", "escape", "escape", "escape", "h")
        await terminal.shows("✗ damaged", "✓ completed")


async def test_text_from_scripts_and_agents_stays_text(workflows, model, watch):
    hostile = "[b]x[/][@click=app.quit]\x1b]0;t\x07\x1b[2J\x9b\r\u202e:smile:"
    shown = r"\[b\]x\[/\]\[@"
    model.respond = lambda _: Answer(hostile)
    text = json.dumps(hostile)
    run = await workflows.start(
        f"""const meta = {{name: '[b]x[/][@n]', description: 'd'}}
        phase({text}); log({text}); await agent({text} + '\\ud83d'); await ask({text}, {{default: {text}}})"""
    )
    async with watch(size=(160, 30)) as terminal:
        steps = {"": "asking", "enter": "a answer", "c": "Answer", "h o": "Log", "h a": "Question #2"}
        for keys, landmark in steps.items():
            await terminal.press(*keys.split())
            await terminal.shows(landmark, shown, ":smile:" if keys else shown)
            assert not set(terminal.text) & set("\x1b\x07\x9b\r\u202e\ud83d")
    assert run.is_live()


async def test_a_long_list_scrolls_by_key_and_mouse_and_survives_a_small_window(workflows, watch):
    script = "await parallel(Array.from({length: 120}, (_, i) => () => agent(`項目 ${i + 1}`)))"
    outcome = await workflows.run(script, model="mock")
    async with watch(outcome.run) as terminal:
        await terminal.shows("120/120 settled", "placeholders")
        await terminal.press("l", "G")
        await terminal.shows("▌✓ 120 項目 120")
        assert [cell_len(line) for line in terminal.text.split("\n")] == [80] * 24
        await terminal.press("pageup")
        await terminal.shows("▌✓ 105 ")
        await terminal.pilot.resize_terminal(20, 6)
        await terminal.pilot.resize_terminal(80, 24)
        await terminal.press("g")
        await terminal.pilot.double_click("#calls", offset=(5, 3))
        await terminal.shows(r"Prompt\s+項目 3 ")


@pytest.mark.parametrize("text", ["word " * 60, "x" * 300, "漢字" * 90, "a\tb\r\n" * 3, "  indented " * 20])
def test_wrapping_loses_nothing_and_fits_the_width(text):
    heading, *lines = [line for line, _ in Typesetter().lines([Block("Heading", text)], 40)]
    assert heading == "Heading"
    assert max(map(cell_len, lines)) <= 40
    assert "".join("".join(lines).split()) == "".join(text.split())


async def test_the_list_shows_a_phase_that_only_the_calls_name(workflows, watch):
    await workflows.run("await agent('a', {phase: 'Find'}); await agent('b', {phase: 'Judge'})", model="mock")
    async with watch() as terminal:
        await terminal.shows("Judge +2/2")
