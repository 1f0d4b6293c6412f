"""`vote()` and `escapeMarkdown()` come out the same in both languages."""

import itertools
import json
import random

import pytest
from markdown_it import MarkdownIt

from mcp_workflows.sandbox.messages import Answer
from tests.sandbox.host import fresh_worker, run
from tests.support.model_server import Answer as ModelAnswer
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.anyio

LANGUAGES = ("javascript", "python")
YES, NO = {"reason": "a", "verdict": True}, {"reason": "b", "verdict": False}
ALSO_YES = {"verdict": True, "reason": "in other words"}
GRADED = {"properties": {"real": {"type": "boolean"}, "grade": {"enum": [1, 2]}}}
FIXED = [
    {"$ref": "#/$defs/real"},
    {"allOf": [{"$ref": "#/$defs/real"}]},
    {"type": ["boolean", "null"]},
    {"anyOf": [{"const": True}, {"const": False}]},
]
WORDED = [{"real": words, "grade": 1} for words in ("Yes.", "Surely.")]


def _real_is(rule):
    return {"properties": {**GRADED["properties"], "real": rule}, "$defs": {"real": {"type": "boolean"}}}


@pytest.fixture(scope="module")
async def script():
    numbers = itertools.count(1)
    async with fresh_worker() as worker:

        def run_with(language, body, args, answers=()):
            given = iter(answers)

            def answer(request):
                value = next(given)
                return Answer(request.id, error="spent") if value == "refuse" else Answer(request.id, value)

            return run(worker, language, body, args, script=next(numbers), answer=answer)

        yield run_with


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("options", "answers", "winner", "agreed"),
    [
        ({}, [YES, ALSO_YES], YES, 2),
        ({}, [YES, NO, NO], NO, 2),
        ({}, [None, NO, NO], NO, 2),
        ({}, [None, NO, None], None, 1),
        ({}, [None, None], None, 0),
        ({"voters": 1}, [NO], NO, 1),
        ({"voters": 4}, [YES, YES, NO, NO], None, 2),
        ({"voters": 5}, [YES, None, YES, YES], YES, 3),
        ({"schema": {"type": "boolean"}}, [False, False], False, 2),
        ({"schema": {}}, [{"a": 1, "b": 2}, {"b": 2, "a": 1}], {"a": 1, "b": 2}, 2),
        ({"schema": GRADED, "voters": 2}, [{"real": True, "grade": n} for n in (1, 2)], None, 1),
        *(
            (
                {"schema": _real_is(rule), "voters": 2},
                [{"real": real, "grade": 1} for real in (True, False)],
                None,
                1,
            )
            for rule in FIXED
        ),
        ({"schema": _real_is({"anyOf": [{"type": "string"}, {"type": "null"}]})}, WORDED, WORDED[0], 2),
        ({"schema": {"properties": {"unit": {"const": "m"}}}, "voters": 2}, [{"n": 1}, {"n": 2}], None, 1),
        ({"schema": GRADED, "by": "grade"}, [{"grade": 1}, {"real": True, "grade": 1}], {"grade": 1}, 2),
    ],
)
async def test_it_asks_only_until_the_outcome_is_settled(script, language, options, answers, winner, agreed):
    done = await script(language, "return await vote('Real?', args)", options, answers)
    votes = [answer for answer in answers if answer is not None]
    assert done.result == {"answer": winner, "agreed": agreed, "votes": votes, "failed": answers.count(None)}
    assert done.prompts == ["Real?"] * len(answers)


@pytest.mark.parametrize("language", LANGUAGES)
async def test_each_voter_gets_its_brief_its_label_and_the_other_options(script, language):
    options = {"voters": ["A", "B", "C"], "label": "bug", "tier": "fast"}
    done = await script(language, "\nreturn await vote('Real?', args)", options, [YES, NO, YES])
    assert [(r.subject, r.options["label"], r.options["tier"], r.line) for r in done.of("request")] == [
        (f"Real?\n\n{brief}", f"bug #{number}", "fast", 2) for number, brief in enumerate("ABC", 1)
    ]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"voters": 0}, "voters must be"),
        ({"voters": "3"}, "voters must be"),
        ({"voters": []}, "voters must be"),
        ({"by": "verdikt"}, "reason, verdict"),
        ({"operator": "a"}, "must not share"),
        (3, "vote() takes"),
        ({}, "spent"),
    ],
)
async def test_bad_options_and_refusals_throw(script, language, options, said):
    done = await script(language, "return await vote('Real?', args)", options, ["refuse", YES])
    assert said in done.error.message


ENVELOPES = pytest.mark.parametrize(
    "source",
    [
        "export const meta = { name: 'a', dialect: 'envelope' }\nreturn await vote('Real?', args)",
        "meta = {'name': 'a', 'dialect': 'envelope'}\nreturn await vote('Real?', args)",
    ],
    ids=["javascript", "python"],
)


@ENVELOPES
async def test_a_failed_voters_envelope_is_no_vote(workflows, source):
    with ModelServer(lambda _: ModelAnswer(stop="refusal")) as server:
        workflows.use(server)
        assert (await workflows.run(source)).result == {"answer": None, "agreed": 0, "votes": [], "failed": 2}
        server.respond = lambda _: ModelAnswer(value=YES)
        assert (await workflows.run(source)).result["answer"] == YES


@ENVELOPES
async def test_refused_voters_are_no_majority_in_the_envelope_dialect(workflows, source):
    outcome = await workflows.run(source, args={"tier": "huge"}, model="mock")
    assert outcome.status == "failed"
    assert "tier" in outcome.error


async def test_escaped_text_is_only_text_and_code_in_markdown(script):
    pieces = [*"\\`*_[]()<>!#&~|-+=.: \n@$", "``", "a", "1", "é", "&amp;", "<b>", "](http://a)", "@a", "    "]
    draw = random.Random(18)
    texts = ["".join(draw.choices(pieces, k=draw.randint(1, 9))) for _ in range(4000)]
    escaped = (await script("javascript", "return args.map(escapeMarkdown)", texts)).result
    assert (await script("python", "return [escape_markdown(t) for t in args]", texts)).result == escaped
    parser = MarkdownIt().enable(["table", "strikethrough"])
    for text, markdown in zip(texts, escaped, strict=True):
        tokens = parser.parse(markdown)
        parts = tokens[1].children if tokens else []
        assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}, text
        assert {part.type for part in parts} <= {"text", "code_inline"}, text
        shown = "".join(part.content for part in parts)
        assert "".join(shown.replace("`", "").split()) == "".join(text.replace("`", "").split()), text


async def test_escaping_keeps_code_and_names_readable_and_mentions_nobody(script):
    text = "max_size in `a[0] < b` is 2.\n\n# Ask @someone"
    done = await script("javascript", f"return escapeMarkdown({json.dumps(text)})", None)
    assert done.result == "max_size in `a[0] < b` is 2. # Ask `@someone`"
