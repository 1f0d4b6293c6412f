"""Stored runs: damaged ones, ones from a later release, and the formats of earlier ones."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.reports.markdown import markdown_report
from mcp_workflows.reports.views import run_json, view_text
from mcp_workflows.store import call_cache
from mcp_workflows.store.codec import FORMAT_VERSION, KINDS
from mcp_workflows.store.folder import write_whole
from mcp_workflows.store.history import read_history
from mcp_workflows.store.runs import RunStore

pytestmark = pytest.mark.anyio

FIXTURES = Path(__file__).with_name("formats")


def execute(journal, statement):
    with closing(sqlite3.connect(journal)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda journal: journal.write_bytes(b"garbage" * 999), "cannot be read"),
        (lambda journal: journal.write_bytes(journal.read_bytes()[:5000]), "cannot be read"),
        (lambda journal: journal.write_bytes(b""), "cannot be read"),
        (
            lambda journal: execute(journal, "UPDATE events SET data = '{' WHERE seq = 2"),
            "event 2 is malformed",
        ),
        (lambda journal: execute(journal, "PRAGMA user_version = 999"), "later release"),
    ],
)
async def test_a_damaged_journal_is_reported_and_hides_no_other_run(workflows, damage, says):
    sound = await workflows.run("await agent('a')", model="mock")
    broken = await workflows.run("await agent('a')", model="mock")
    damage(broken.run.folder.journal)
    listed = {summary["run_id"]: summary for summary in workflows.app.store.summaries()}
    assert (listed[sound.id]["status"], listed[broken.id]["status"]) == ("completed", "damaged")
    assert says in listed[broken.id]["error"]["message"]
    with pytest.raises(Refusal, match=says):
        await workflows.start(resume=broken.id)


async def test_another_process_reads_just_what_the_owner_knew(workflows):
    script = "phase('P'); log('x'); await agent('a', {x: 1}); await parallel([() => null.x]); return [1]"
    outcome = await workflows.run(script, model="mock")
    assert run_json(RunStore(workflows.app.home.runs).find(outcome.id)) == outcome.json
    folder = outcome.run.folder
    assert (folder.script("javascript").read_text(), folder.args.read_text()) == (script, "null")
    assert folder.result.read_text() == "[1]"


async def test_the_cache_of_a_large_runs_calls_says_what_its_journal_does(workflows, monkeypatch):
    monkeypatch.setattr(call_cache, "MIN_CALLS", 1)
    script = (
        "phase('P'); await agent('a', {phase: 'Q'}); await parallel([ask('b')]); log('x'); await agent('c')"
    )
    outcome = await workflows.run(script, model="mock", attended=False)

    def read():
        run = RunStore(workflows.app.home.runs).find(outcome.id)
        return type(run.state().calls[0]), (
            run_json(run),
            list(map(astuple, run.state().calls)),
            markdown_report(run),
        )

    cached_kind, cached = read()
    (outcome.run.folder.path / "calls.jsonl").write_text("{")
    folded_kind, folded = read()
    assert (cached, cached_kind is folded_kind) == (folded, False)


async def test_reading_a_finished_journal_needs_no_room_on_the_disk(workflows):
    outcome = await workflows.run("await agent('a')", model="mock")
    assert (await workflows.run(resume=outcome.id)).json["agents"]["replayed"] == 1
    assert list(outcome.run.folder.path.glob("journal.*")) == [outcome.run.folder.journal]


async def test_a_resume_copies_the_earlier_journal_where_there_are_no_hard_links(workflows, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    first = await workflows.run("return await agent(args)", args="long " * 200, model="mock")
    second = await workflows.run(resume=first.id)
    shutil.rmtree(first.run.folder.path)
    assert "long " * 100 in view_text(second.run, "agent", 1)
    shutil.rmtree(second.run.folder.path / "earlier")
    with pytest.raises(Refusal, match="earlier"):
        await workflows.start(resume=second.id)


def test_a_file_that_cannot_be_put_in_place_leaves_no_draft(tmp_path):
    (tmp_path / "result.json").mkdir()
    with pytest.raises(IsADirectoryError):
        write_whole(tmp_path / "result.json", "[]")
    assert [path.name for path in tmp_path.iterdir()] == ["result.json"]


def test_an_ambiguous_end_of_an_id_lists_its_runs(tmp_path):
    for run_id in ("wf_0000000000ab", "wf_1111111111ab"):
        (tmp_path / run_id).mkdir()
    with pytest.raises(Refusal, match="wf_0000000000ab, wf_1111111111ab"):
        RunStore(tmp_path).find("ab")
    assert RunStore(tmp_path).find("1AB").folder.run_id == "wf_1111111111ab"


def restore(version, runs):
    """Journals are kept as SQL text, which can be read in a diff."""
    for fixture in (FIXTURES / str(version)).iterdir():
        folder = Path(shutil.copytree(fixture, runs / fixture.name))
        for dump in folder.rglob("*.sql"):
            with closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as db:
                db.executescript(dump.read_text(encoding="utf-8"))
    return RunStore(runs)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_runs_of_every_format_open_whole_and_resume(workflows, version):
    store = restore(version, workflows.app.home.runs)
    dry, resumed, *_ = store.summaries()
    assert (dry["dry_run"], resumed["status"], resumed["agents"]["replayed"]) == (
        True,
        "completed_with_errors",
        1,
    )
    run = store.find(resumed["run_id"])
    assert run_json(run)["result"] == ["Answer to: read", None, "yes"]
    assert "[prompt]\nread" in view_text(run, "agent", 1)

    # A key holds its call's folder, so these runs were made in one that every machine has.
    workflows.configure('workspaces = ["/usr"]')
    again = await workflows.run(resume=resumed["run_id"], model="mock", reuse="all", retry_failed=False)
    assert [call.replayed for call in again.state.calls] == [True] * 3
    assert "Answer to: read" in again.run.reader.conversation(again.state.calls[0].record)


@pytest.mark.parametrize(
    ("outcome", "held_back"),
    [
        ({}, None),
        ({"status": "failed", "cause": "gate"}, "it failed its gate"),
        ({"status": "stopped"}, "its agent did not finish"),
    ],
)
def test_a_format_1_worktree_gets_its_verdict_from_its_call(tmp_path, outcome, held_back):
    run = restore(1, tmp_path).find("wf_5d10fffe6263")
    patch = f"json_patch(data, '{json.dumps(outcome)}')"
    execute(run.folder.journal, f"UPDATE events SET data = {patch} WHERE kind = 'call_finished'")
    (listed,), (record,) = run.state().worktrees.values(), read_history(run.reader).records
    for worktree in (listed, record.worktree):
        assert worktree.as_json()["obstacle"] == held_back


def test_the_current_formats_fixture_holds_every_kind_of_event(tmp_path):
    store = restore(FORMAT_VERSION, tmp_path)
    readers = [store.find(run_id).reader for run_id in store.run_ids()]
    found = {type(event) for reader in readers for _, _, event in reader.events(list(KINDS))}
    assert found == set(KINDS)


@pytest.mark.parametrize(
    ("old", "upgraded"),
    [
        ({}, {"gate": "passed", "merged": True, "obstacle": None}),
        (
            {"rejected": "script", "note": "Wrong."},
            {"note": "Wrong.", "obstacle": "the workflow rejected it"},
        ),
        (
            {"note": "The work could not be checked or committed, and is left in /a as it is: no room"},
            {"obstacle": "some of its work is not committed"},
        ),
        (
            {"note": "It switched. Ignored files are only in the folder, not on the branch: a.log, b.log."},
            {"off_branch": ("a.log", "b.log"), "obstacle": None},
        ),
    ],
)
def test_a_format_2_worktree_gets_fields_from_its_flags_and_its_note(tmp_path, old, upgraded):
    run = restore(2, tmp_path).find("wf_36f2f4d5d96a")
    patch = f"json_patch(data, '{json.dumps({'worktree': old})}')"
    execute(run.folder.journal, f"UPDATE events SET data = {patch} WHERE kind = 'worktree_changed'")
    listed = next(each for each in run.state().worktrees.values() if each.name == "fix").as_json()
    assert {key: listed[key] for key in upgraded} == upgraded
