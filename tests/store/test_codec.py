import json

import pytest

from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.usage import Usage
from mcp_workflows.store.codec import decode, encode

VALUES = {
    "any text": "é😀\0\x7f\u2028",
    "half an emoji": {"\ud83d": ["\ude00"]},
    "numbers": [10**40, 0.1 + 0.2, 1e300, 1.0, 1, True],
    "deep": json.loads("[" * 400 + "]" * 400),
}


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_an_event_is_stored_as_utf8_and_read_back_the_same(value):
    event = CallFinished(1, CallStatus.SUCCEEDED, value, usage=Usage(3, 4, usd=0.25))
    row = encode(event).encode().decode()
    assert repr(decode("call_finished", row)) == repr(event)
