"""Agents through the real provider SDKs, against a model on loopback in this process."""

import heapq
import json
import random
import subprocess
import sys
import time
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
        worker = max(map(peak_memory, server.process.children()))
        seconds = running.result().seconds
        assert model.peak_in_flight == slots
        ideal = _ideal_seconds(delays, slots)
        yield ratio("400 calls of 1 to 5 s, 64 slots", seconds, "ideal", ideal, 1.08, aim=1.02)
        yield small("Server memory, 64 agents in flight", peak_memory(server.process), 200)
        yield small("A worker, 64 agents in flight", worker, 25)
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
        ours, bare = _cpu_seconds(api)
        yield ratio(f"CPU per two-request agent, `{api}`", ours, "bare SDK", bare, 3)


def _read_then_answer(request):
    return "It is sound." if request.after_tool else Answer(calls=[Call("read", {"path": "module.py"})])


def _cpu_seconds(api):
    with ModelServer(_read_then_answer) as model, serving(model.environment(api)) as server:
        (server.project / "module.py").write_text("print('A line of about the usual length')\n" * 100)
        server.run(1, script=FAN_OUT, args=["Audit module.py."])
        assert "usual length" in model.requests[1].tool_results[0]
        work = {
            "bodies": [request.body for request in model.requests],
            "agents": _CPU_AGENTS,
            "slots": _CPU_SLOTS,
        }

        def ours():
            server.rest()
            before = server.cpu_seconds()
            prompts = [f"Audit module.py, part {number}." for number in range(_CPU_AGENTS)]
            server.run(_CPU_AGENTS, script=FAN_OUT, args=prompts, concurrency=_CPU_SLOTS)
            server.rest()
            return server.cpu_seconds() - before

        def bare():
            command = [sys.executable, "-P", Path(__file__).with_name("bare_sdk.py"), api]
            environment = {**scrubbed(server.home), **model.environment(api)}
            return float(subprocess.check_output(command, input=json.dumps(work), env=environment, text=True))

        samples = [(ours(), bare()) for _ in range(_CPU_SAMPLES)]
        assert len(model.requests) == 2 + _CPU_SAMPLES * 2 * (2 * _CPU_AGENTS + 1)
    return [median(column) / _CPU_AGENTS for column in zip(*samples, strict=True)]
