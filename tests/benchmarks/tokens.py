"""What agents send beside their prompts, and how much of a run's input a provider's cache serves."""

from tests.benchmarks.figures import Figure
from tests.benchmarks.prefix_cache import PrefixCache, blocks, tokens
from tests.benchmarks.server import serving
from tests.support.model_server import Answer, Call, ModelServer

_AGENTS = 40
_GUIDE = "".join(f"Rule {number}: keep each function short and name it well.\n" for number in range(300))
_TOPICS = f"const topics = Array.from({{ length: {_AGENTS} }}, (_, index) => `topic ${{index}}`)\n"
_PLAIN = _TOPICS + "await parallel(topics.map(topic => () => agent(`Review ${topic}.`)))"
_SAME_START = _TOPICS + "await parallel(topics.map(topic => () => agent(`${args.guide}\\nReview ${topic}.`)))"
_FORKS = (
    _TOPICS + "await agent('Read guide.md.', { label: 'reader' })\n"
    "await parallel(topics.map(topic => () => agent(`Review ${topic}.`, { fork: 'reader' })))"
)


def fixed():
    """the system prompt and tools that each agent's request carries"""
    with ModelServer() as model, serving(model.environment()) as server:
        for access in ("read", "write"):
            model.requests.clear()
            server.run(_AGENTS, script=_PLAIN, access=access)
            preambles = {"".join(text for text, _ in list(blocks(each.body))[:-1]) for each in model.requests}
            result = f"{max(map(tokens, preambles)):,} tokens, {len(preambles)} form in {_AGENTS} agents"
            yield Figure(f"Fixed tokens per agent, `{access}` access", result, "1 form", len(preambles) == 1)


def cache():
    """the share of input tokens read from a cache, in fan-outs and forks"""
    with ModelServer() as model, serving(model.environment()) as server:

        def share(measure, calls, script):
            model.respond = cached = PrefixCache(_read_if_told)
            server.run(calls, script=script, args={"guide": _GUIDE})
            read = sum(answer.cache_read for answer in cached.answers)
            total = read + sum(answer.input_tokens + answer.cache_write for answer in cached.answers)
            result = f"{read / total:.0%} of {total:,} tokens, ideal {cached.ideal / total:.0%}"
            if not cached.ideal:
                return Figure(f"Cached input: {measure}", result)
            return Figure(f"Cached input: {measure}", result, "0.9 of the ideal", read >= 0.9 * cached.ideal)

        (server.project / "guide.md").write_text(_GUIDE)
        yield share("plain fan-out", _AGENTS, _PLAIN)
        yield share("prompts with the same long start", _AGENTS, _SAME_START)
        yield share("forks of one reader", _AGENTS + 1, _FORKS)
        (server.project / "AGENTS.md").write_text(_GUIDE)
        yield share("plain fan-out with an `AGENTS.md`", _AGENTS, _PLAIN)


def _read_if_told(request):
    if request.last_prompt.startswith("Read") and not request.after_tool:
        return Answer(calls=[Call("read", {"path": "guide.md"})])
    return Answer("Done.")
