"""A script of changes, and a model that runs the command in each task."""

import re

from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files

PLAN = """return await parallel(args.plan.map(({task, ...own}) => () =>
  change(task, {into: 'feature', review: false, ...args.all, ...own})))"""


def respond(request):
    """A task is `do: COMMAND` for the first round, and `then: COMMAND` for each later one."""
    task = request.first_prompt
    if task.startswith("Review the work"):
        return Answer(value={"reason": "It says sloppy.", "approve": "+sloppy" not in task})
    commands = re.findall(r"(?:do|then): (.*)", task)
    if commands and not (request.after_tool or request.last_prompt.startswith("You were interrupted")):
        command = commands[min(len(request.user_texts), len(commands)) - 1]
        return Answer(calls=[Call("shell", {"command": command})])
    status = "done" if commands else task.split()[0]
    return Answer(value={"status": status, "account": "I did it.", "subject": "Do it", "body": "As asked."})


def part(name, task=None, **options):
    return {"name": name, "task": task or f"do: touch {name}", **options}


def statuses(outcome):
    return [result and result["status"] for result in outcome.result]


def files(repository, branch="feature"):
    return git(repository, "ls-tree", "--name-only", branch).split()


def commit(repository, written):
    write_files(repository, written)
    git(repository, "add", "--all")
    git(repository, "commit", "--quiet", "--message=Mine")
