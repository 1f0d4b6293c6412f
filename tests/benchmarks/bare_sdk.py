"""Streams the given request bodies through a provider's SDK alone, and prints the CPU seconds it took."""

import asyncio
import json
import sys
import time

_HISTORY = {"openai": "input", "google": "contents"}


def _create(api):
    if api == "anthropic":
        from anthropic import AsyncAnthropic

        return AsyncAnthropic().beta.messages.create
    if api == "google":
        from google.genai import Client

        client = Client()
        return lambda contents, **_: client.aio.models.generate_content_stream(
            model="gemini-3.8-flash", contents=contents
        )
    from openai import AsyncOpenAI

    client = AsyncOpenAI()
    return client.responses.create if api == "openai" else client.chat.completions.create


async def main(api, bodies, agents, slots, lengths=None):
    """With `lengths`, the one body is sent with so many of its messages each time."""
    create, free = _create(api), asyncio.Semaphore(slots)
    if lengths:
        key = _HISTORY.get(api, "messages")
        bodies = [{**bodies[0], key: bodies[0][key][:length]} for length in lengths]

    async def agent(bodies):
        async with free:
            for body in bodies:
                async for _ in await create(**body):
                    pass

    await agent(bodies[:2])
    began = time.process_time()
    await asyncio.gather(*(agent(bodies) for _ in range(agents)))
    print(time.process_time() - began)


asyncio.run(main(sys.argv[1], **json.load(sys.stdin)))
