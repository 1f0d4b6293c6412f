"""A model that answers by what its prompt holds."""

import json

from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files

FAILS = Answer(stop="refusal")


def answer(value):
    return value if isinstance(value, Answer | str) else Answer(value=value)


def by_prompt(answers):
    """Gives the answer of the first key that the prompt holds. A prompt with none fails the test."""

    def respond(request):
        fitting = [value for text, value in answers.items() if text in request.last_prompt]
        assert fitting, f"An agent ran that should not have: {request.last_prompt}"
        return answer(fitting[0](request) if callable(fitting[0]) else fitting[0])

    return respond


def verdict(word):
    return {"reason": "See a.py:1.", "verdict": word}


def review(*findings, **rest):
    """Each finding is a line, a severity and a title."""
    keys = ("line", "severity", "title")
    rest = {"file": "./a.py", "detail": "It breaks.", "fix": "Mend it."} | rest
    return {"couldRead": True, "findings": [dict(zip(keys, each, strict=True)) | rest for each in findings]}


def grouping(*causes):
    """The agent that merges duplicates. It groups the reports that hold the same one of these words."""

    def respond(request):
        reports = [json.loads(line) for line in request.last_prompt.split("\n") if line.startswith('{"id"')]
        groups = ([each["id"] for each in reports if cause in json.dumps(each)] for cause in causes)
        return {"groups": [group for group in groups if len(group) > 1]}

    return respond


def commit(project, files, message="Change"):
    write_files(project, files)
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message", message)
    return git(project, "rev-parse", "HEAD")


APPROVED = {"reason": "Fine.", "approve": True}


def account(status="done", said="I did it."):
    return {"status": status, "account": said, "subject": "Do it"}


def is_review(request):
    return request.first_prompt.startswith("Review the work")


def writing(files):
    commands = (
        f"mkdir -p $(dirname {name}); cat > {name} <<'END'\n{text}END\n" for name, text in files.items()
    )
    return Answer(calls=[Call("shell", {"command": "".join(commands)})])


def crew(write, review=lambda request: APPROVED, others=None):
    """`write` gives a writer's files for a try, or its answer. `others` is as for `by_prompt`."""

    def respond(request):
        if is_review(request):
            return answer(review(request))
        if "Your edits are committed for you" not in request.first_prompt:
            return by_prompt(others or {})(request)
        if request.after_tool:
            return answer(account())
        files = write(request)
        return writing(files) if isinstance(files, dict) and "status" not in files else answer(files)

    return respond


def branches(project):
    return git(project, "branch", "--format=%(refname:short)").split()
