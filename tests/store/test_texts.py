import json

from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.store.texts import ConversationWriter, TextWriter, conversation_text, expanded

AWKWARD = st.text('a"\\\x01\né\ud83d0', max_size=6)
TEXTS = st.builds(
    lambda start, size, end: start + "x" * size + end, AWKWARD, st.sampled_from([0, 450]), AWKWARD
)


@given(st.lists(TEXTS), TEXTS)
def test_json_and_any_other_text_come_back_the_same(strings, other):
    writer = TextWriter()
    for text in (json.dumps(strings, ensure_ascii=False), other):
        assert expanded(writer.shortened(text), dict(writer.pending).__getitem__) == text


@given(st.lists(st.tuples(TEXTS, st.integers(0, 4), st.lists(TEXTS, max_size=3))))
def test_every_checkpoint_comes_back_the_same_and_no_text_is_stored_twice(steps):
    writer, lines, saved = TextWriter(), [], []
    conversation = ConversationWriter(1, writer)
    for head, dropped, added in steps:
        kept = max(len(lines) - dropped, 0)
        head, *added = (given := "\n".join([head, *added])).split("\n")
        lines[kept:] = added
        saved.append(("\n".join([head, *lines]), conversation.event(given, kept)))
    stored = dict(writer.pending)
    assert len(stored) == len(writer.pending)
    assert [conversation_text(event, stored.__getitem__) for _, event in saved] == [text for text, _ in saved]
