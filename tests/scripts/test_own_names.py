"""A script may give its own meaning to the name of a global. It then runs, and `check` finds nothing."""

import pytest

from mcp_workflows.scripts.checks import check_script
from mcp_workflows.scripts.reading import read_script
from tests.sandbox.host import run_shared  # noqa: F401

pytestmark = pytest.mark.anyio

MAKE = "(n, o) => ({ n })"
JAVASCRIPT = [
    f"const NAME = {MAKE}; return USE",
    f"NAME = {MAKE}; return USE",
    f"globalThis.NAME = {MAKE}; return USE",
    "return USE; function NAME(n) { return { n } }",
    f"return (NAME => USE)({MAKE})",
    f"return ((NAME = {MAKE}) => USE)()",
    f"const [NAME] = [{MAKE}]; return USE",
    f"const {{ f: NAME }} = {{ f: {MAKE} }}; return USE",
    f"for (const NAME of [{MAKE}]) return USE",
]
PYTHON = [
    "NAME = lambda n, o: {'n': n}\nreturn USE",
    "def NAME(n, o): return {'n': n}\nreturn USE",
    "return (lambda NAME: USE)(lambda n, o: {'n': n})",
    "class NAME(dict):\n  def __init__(self, n, o): self['n'] = n\nreturn USE",
    "from collections import ChainMap as NAME\nreturn NAME({'n': 1}, {'lable': 1})['n']",
]


@pytest.mark.parametrize("name", ["git", "merge", "worktree", "vote"])
async def test_a_script_keeps_its_own_function(run_shared, name):  # noqa: F811
    for language, meta, use, bodies in (
        ("javascript", "const meta = { name: 'a' }", "NAME(1, { lable: 1 }).n", JAVASCRIPT),
        ("python", "meta = {'name': 'a'}", "NAME(1, {'lable': 1})['n']", PYTHON),
    ):
        for body in bodies:
            source = f"{meta}\n{body}".replace("USE", use).replace("NAME", name)
            assert check_script(read_script(source, language)) == [], source
            assert (await run_shared(language, source)).result == 1, source
