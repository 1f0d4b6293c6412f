"""Owners and workers of different releases."""

import json

import pytest

from mcp_workflows.agents.remote.messages import Outcome, Permission, decode
from mcp_workflows.domain.errors import CallFailure, Cause

REPORT = {"host": "a", "first": 0, "happenings": [{"weather": "fine"}], "signs_of_life": 0}


def test_unknown_fields_are_ignored_and_an_unknown_cause_keeps_its_message():
    later = {"report": REPORT, "failure": {"cause": "eclipse", "message": "Too dark.", "lux": 0}, "mood": 1}
    failure = decode(Outcome, json.dumps(later).encode()).failure
    assert (failure.cause, failure.message) == (Cause.WORKER, "Too dark.")


@pytest.mark.parametrize("data", [b'{"granted": "later"}', b"[]", b"{"])
def test_a_message_that_cannot_be_understood_fails_only_its_call_and_names_the_fix(data):
    with pytest.raises(CallFailure, match="same release"):
        decode(Permission, data)
