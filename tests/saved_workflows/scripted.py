"""A model that answers by what its prompt holds."""

from tests.support.model_server import Answer

FAILS = Answer(stop="refusal")


def answer(value):
    return value if isinstance(value, Answer | str) else Answer(value=value)


def by_prompt(answers):
    """Gives the answer of the first key that the prompt holds. A prompt with none fails the test."""

    def respond(request):
        fitting = [value for text, value in answers.items() if text in request.last_prompt]
        assert fitting, f"An agent ran that should not have: {request.last_prompt}"
        return answer(fitting[0])

    return respond


def verdict(word):
    return {"reason": "See a.py:1.", "verdict": word}
