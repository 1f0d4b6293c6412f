"""Lines of script, and readings of results, that the tests of single faults share."""

import json


def writer(label, command=None, more=""):
    """An agent in a worktree of its own."""
    prompt = json.dumps(f"Run: {command or f'echo {label} > work/{label}'}")
    return f"await agent({prompt}, {{label: '{label}', isolation: 'worktree', {more}}})\n"


def built_on(base, name, command=None):
    command = json.dumps(command or f"echo {name} > work/{name}")
    return f"await worktree('{name}', {{base: '{base}'}})\nawait shell({command}, {{worktree: '{name}'}})\n"


def merge(*names, options="gate"):
    return f"return await merge({json.dumps(names)}, {{into: 'out', {options}}})"


def rejections(result):
    return {each["name"]: each["cause"] for each in result["rejected"]}


def worktree(run, name):
    [found] = (each for each in run.json["worktrees"] if each["name"] == name)
    return found


REJECT_A = "await worktree('a', {reject: 'It is the wrong approach'})\n"
# Two writers that conflict.
RIVALS = "".join(writer(name, f"echo {name} | tee work/{name} > shared.txt") for name in "ab")
