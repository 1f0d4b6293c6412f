"""Agents through the real provider SDKs, against a model on loopback in this process."""

import heapq
import json
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.benchmarks.figures import Figure, duration, ratio, small
from tests.benchmarks.server import peak_memory, scrubbed, serving
from tests.support.model_server import Answer, Call, ModelServer

FAN_OUT = "return (await parallel(args.map(prompt => () => agent(prompt)))).length"
_CPU_AGENTS = 200
_CPU_SLOTS = 16
_CPU_SAMPLES = 3
_WIRES = ("anthropic", "openai", "openai-chat", "google")
_CHUNKS = 1000
_LONG_REPLY = "word " * _CHUNKS
# With its line numbers, a read of it is 15 KB.
_MODULE = "print('A line of about the usual length, or a little more')\n" * 235


def schedule():
    """400 calls of 1 to 5 s in 64 slots, and the memory meanwhile"""
    draw, slots = random.Random(0), 64
    delays = [draw.uniform(1, 5) for _ in range(400)]
    arrivals = []

    def respond(request):
        arrivals.append(time.time())
        return Answer("Done.", delay=float(request.last_prompt))

    with (
        ModelServer(respond) as model,
        serving(model.environment()) as server,
        ThreadPoolExecutor() as threads,
    ):
        first = server.run(1, script=FAN_OUT, args=["0"])
        running = threads.submit(
            server.run, 400, script=FAN_OUT, args=list(map(str, delays)), concurrency=slots
        )
        model.wait_for(300)
        sandbox = max(map(peak_memory, server.process.children()))
        seconds = running.result().seconds
        assert model.peak_in_flight == slots
        ideal = _ideal_seconds(delays, slots)
        yield ratio("400 calls of 1 to 5 s, 64 slots", seconds, "ideal", ideal, 1.08, aim=1.02)
        yield small("Server memory, 64 agents in flight", peak_memory(server.process), 200)
        yield small("A sandbox, 64 agents in flight", sandbox, 25)
        yield Figure(
            "A server's first launch to its first model request", duration(arrivals[0] - first.sent_at)
        )


def _ideal_seconds(delays, slots):
    """For a scheduler that costs nothing and starts the calls in the order asked."""
    free_at = [0.0] * slots
    for delay in delays:
        heapq.heapreplace(free_at, free_at[0] + delay)
    return max(free_at)


def cpu():
    """CPU for an agent that reads a file and answers, against the bare SDK"""
    for api in ("anthropic", "openai"):
        with ModelServer(_read_then_answer) as model, serving(model.environment(api)) as server:
            (server.project / "module.py").write_text("print('A line of about the usual length')\n" * 100)
            ours, bare = _side_by_side(api, model, server, _CPU_AGENTS)
            assert "usual length" in model.requests[1].tool_results[0]
        yield ratio(f"CPU per two-request agent, `{api}`", ours, "bare SDK", bare, 2)


def _read_then_answer(request):
    return "It is sound." if request.after_tool else Answer(calls=[Call("read", {"path": "module.py"})])


def chunks():
    """CPU for each chunk of a 1,000-chunk reply, against the bare SDK"""
    for api in _WIRES:
        with (
            ModelServer(lambda _: Answer(_LONG_REPLY, chunks=_CHUNKS)) as model,
            serving(model.environment(api)) as server,
        ):
            ours, bare = (1e6 * seconds / _CHUNKS for seconds in _side_by_side(api, model, server, 16))
        result = f"{ours / bare:.2f}x: {ours:.0f} µs, bare SDK {bare:.0f} µs"
        yield Figure(f"CPU per chunk, `{api}`", result, "at most 1.2x", ours <= 1.2 * bare)


def streams():
    """CPU while 64 agents each get 80 chunks a second"""
    for api in _WIRES:
        with ModelServer() as model, serving(model.environment(api)) as server:
            _our_seconds(server, 1)
            model.respond = lambda _: Answer(_LONG_REPLY, chunks=_CHUNKS, pace=1 / 80)
            cores = _our_seconds(server, 64, slots=64) / (_CHUNKS / 80)
            assert model.peak_in_flight == 64
        yield Figure(
            f"64 agents at 80 chunks a second, `{api}`", f"{cores:.2f} cores", "half a core", cores <= 0.5
        )


def turns():
    """CPU for one agent of 200 turns against one of 20, with 15 KB a turn"""
    for api, name in (("anthropic", "claude-sonnet-5-5"), ("openai", "gpt-6-luna")):
        with ModelServer() as model, serving(model.environment(api, name)) as server:
            (server.project / "module.py").write_text(_MODULE)
            _our_seconds(server, 1)
            ours, bare = {}, {}
            for count in (20, 200):
                model.respond = reader = _Reader(model, count)
                # Several short agents in turn, as the clock's tick is 10 ms.
                agents = 5 if count == 20 else 1
                ours[count] = (
                    median(_our_seconds(server, agents, slots=1) for _ in range(_CPU_SAMPLES)) / agents
                )
                assert not reader.compactions
                # A copy, as the reader goes on to note the bare SDK's requests.
                lengths = list(reader.lengths)
                assert len(lengths) == count + 1
                work = {"bodies": [reader.last_body], "lengths": lengths, "agents": agents, "slots": 1}
                bare[count] = (
                    median(_bare_seconds(api, model, server, work) for _ in range(_CPU_SAMPLES)) / agents
                )
        growth, its_growth = ours[200] / ours[20], bare[200] / bare[20]
        result = f"{growth:.0f}x: {duration(ours[200])} against {duration(ours[20])}"
        target = f"bare SDK's {its_growth:.0f}x ({duration(bare[200])})"
        yield Figure(f"CPU of 200 turns against 20, `{api}`", result, target, growth <= its_growth)


def memory():
    """Peak memory of 64 agents of 100 turns, with 15 KB a turn and a window of 200,000 tokens"""
    with ModelServer() as model, serving(model.environment()) as server:
        (server.project / "module.py").write_text(_MODULE)
        model.respond = reader = _Reader(model, 100)
        _our_seconds(server, 64, slots=64)
        assert reader.compactions >= 64
        yield small("Server memory, 64 agents of 100 turns", peak_memory(server.process), 300)


class _Reader:
    """A model that reads the module `count` times, and counts tokens as a provider would."""

    def __init__(self, model, count):
        self.compactions = 0
        # Of the latest agent: its last request, and how many messages each of its requests had.
        self.last_body, self.lengths = None, []
        self._model, self._count = model, count
        self._reads = Counter()

    def __call__(self, request):
        # They would add up to gigabytes.
        self._model.requests.clear()
        tokens = len(request.raw) // 4
        if not request.tools:
            self.compactions += 1
            return Answer("Notes.", input_tokens=tokens)
        agent = request.first_prompt.partition("\n")[0]
        self._reads[agent] += 1
        turn = self._reads[agent]
        self.last_body = request.body
        self.lengths[turn - 1 :] = [len(request.body.get("messages") or request.body["input"])]
        if turn > self._count:
            del self._reads[agent]
            return Answer("It is sound.", input_tokens=tokens)
        return Answer(calls=[Call("read", {"path": "module.py", "limit": 1000 + turn})], input_tokens=tokens)


def _side_by_side(api, model, server, agents):
    """The CPU seconds of one of our agents, and of the same requests through the bare SDK."""
    _our_seconds(server, 1)
    bodies = [request.body for request in model.requests]
    work = {"bodies": bodies, "agents": agents, "slots": _CPU_SLOTS}
    samples = [
        (_our_seconds(server, agents), _bare_seconds(api, model, server, work)) for _ in range(_CPU_SAMPLES)
    ]
    assert len(model.requests) == len(bodies) * (1 + _CPU_SAMPLES * (2 * agents + 1))
    return [median(column) / agents for column in zip(*samples, strict=True)]


def _our_seconds(server, agents, slots=_CPU_SLOTS):
    server.rest()
    before = server.cpu_seconds()
    prompts = [f"Audit module.py, part {number}." for number in range(agents)]
    server.run(agents, script=FAN_OUT, args=prompts, concurrency=slots)
    server.rest()
    return server.cpu_seconds() - before


def _bare_seconds(api, model, server, work):
    command = [sys.executable, "-P", Path(__file__).with_name("bare_sdk.py"), api]
    environment = {**scrubbed(server.home), **model.environment(api)}
    return float(subprocess.check_output(command, input=json.dumps(work), env=environment, text=True))
