"""A model whose prompt cache follows Anthropic's rules, at four bytes a token.

A marker stores all that leads up to it, if that is long enough. A later request finds an entry that
ends at one of its own markers or up to 20 blocks before, once the first has begun to answer.
"""

import json
import os
import time
from itertools import accumulate

from tests.support.model_server import Answer

MIN_TOKENS = 1024
_LOOKBACK_BLOCKS = 20
_SECONDS_TO_FIRST_CHUNK = 0.3


def tokens(text):
    return len(text.encode()) // 4


def blocks(body):
    """The request in the order that it is cached: each block as text, and whether it is marked."""
    contents = [
        body.get("tools", []),
        body.get("system", []),
        *(each["content"] for each in body["messages"]),
    ]
    for content in contents:
        for block in [{"text": content}] if isinstance(content, str) else content:
            bare = {key: value for key, value in block.items() if key != "cache_control"}
            yield bare.get("text") or json.dumps(bare, separators=(",", ":")), "cache_control" in block


class PrefixCache:
    def __init__(self, respond):
        self.answers = []
        # What a cache would have served that needed neither markers nor time.
        self.ideal = 0
        self._respond = respond
        self._readable_at = {}
        self._seen = []

    def __call__(self, request):
        texts, marked = zip(*blocks(request.body), strict=True)
        prefixes, now = list(accumulate(texts)), time.monotonic()
        markers = [index for index, mark in enumerate(marked) if mark]
        if "cache_control" in request.body:
            markers.append(len(texts) - 1)
        assert len(markers) <= 4
        looked_at = {prefix for end in markers for prefix in prefixes[: end + 1][-_LOOKBACK_BLOCKS:]}
        read = max((tokens(each) for each in looked_at if self._readable_at.get(each, now) < now), default=0)
        stored = [prefixes[end] for end in markers if tokens(prefixes[end]) >= MIN_TOKENS]
        for prefix in stored:
            self._readable_at.setdefault(prefix, now + _SECONDS_TO_FIRST_CHUNK)
        self._add_to_ideal(prefixes[-1])

        answer: Answer = self._respond(request)
        answer.cache_read, answer.cache_write = read, max([read, *map(tokens, stored)]) - read
        answer.input_tokens = tokens(prefixes[-1]) - read - answer.cache_write
        answer.delay = _SECONDS_TO_FIRST_CHUNK
        self.answers.append(answer)
        return answer

    def _add_to_ideal(self, text):
        earlier, self._seen = self._seen, [*self._seen, text]
        shared = max((tokens(os.path.commonprefix([text, other])) for other in earlier), default=0)  # noqa: RUF071
        self.ideal += shared if shared >= MIN_TOKENS else 0
