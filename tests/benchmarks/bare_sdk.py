"""Streams the given request bodies through a provider's SDK alone, and prints the CPU seconds it took."""

import asyncio
import json
import sys
import time


def _create(api):
    if api == "anthropic":
        from anthropic import AsyncAnthropic

        return AsyncAnthropic().beta.messages.create
    from openai import AsyncOpenAI

    return AsyncOpenAI().responses.create


async def main(api, bodies, agents, slots):
    create, free = _create(api), asyncio.Semaphore(slots)

    async def agent():
        async with free:
            for body in bodies:
                async for _ in await create(**body):
                    pass

    await agent()
    began = time.process_time()
    await asyncio.gather(*(agent() for _ in range(agents)))
    print(time.process_time() - began)


asyncio.run(main(sys.argv[1], **json.load(sys.stdin)))
