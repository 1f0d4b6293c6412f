"""The manual's pages and code blocks, and which test runs each block."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "mcp_workflows/server/guide.md", *sorted(ROOT.glob("docs/**/*.md"))]


class Run(Enum):
    SCRIPT = "test_docs.py launches it on the mock model"
    COMMANDS = "test_docs.py gives it to bash, in a repository, with the mock model"
    CONFIG = "test_docs.py reads it as config.toml"
    ANSWERS = "test_docs.py gives it to a dry run"
    AGENT_TYPE = "test_docs.py saves it, and has a script use it"
    WALKTHROUGH = "test_walkthroughs.py follows its page on a scripted model, and compares what is printed"
    JOB = "test_job_pages.py does the same in the demo's project, under bin/test-manual"
    CLUSTER = "temporal/test_recipe.py follows its page with a real worker, under bin/test-temporal"
    INSTALL = "bin/test-manual gives it to bash, in a fresh copy of the repository"
    BUILT_IN = "saved_workflows/test_built_ins.py launches it on the mock model"


JOB_PAGES = [f"docs/{name}.md" for name in ("make-a-check-pass", "build-a-feature", "migrate", "review")]
# A page, a block's languages, and how such a block is run. The first row that fits counts.
HOW_BLOCKS_RUN = [
    ("README.md", "sh", Run.INSTALL),
    ("README.md", "console", Run.JOB),
    *((page, "sh text", Run.JOB) for page in JOB_PAGES),
    ("docs/write-a-script.md", "js sh text", Run.WALKTHROUGH),
    ("docs/many-machines.md", "sh toml text", Run.CLUSTER),
    ("docs/ci.md", "yaml", Run.WALKTHROUGH),
    ("docs/reference/saved-workflows.md", "js sh", Run.BUILT_IN),
    ("docs/reference/runs.md", "json", Run.ANSWERS),
    ("docs/reference/instructions.md", "markdown", Run.AGENT_TYPE),
    ("docs/reference/c*.md", "sh", Run.COMMANDS),
    ("*", "js python", Run.SCRIPT),
    ("*", "toml", Run.CONFIG),
]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def run(self):
        fitting = (
            run
            for pages, languages, run in HOW_BLOCKS_RUN
            if fnmatch(self.page, pages) and self.language in languages.split()
        )
        return next(fitting, None)


def blocks_of(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[1], found[2])
        for found in re.finditer(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text)
    ]


BLOCKS = [block for page in PAGES for block in blocks_of(page.relative_to(ROOT).as_posix())]


def examples(run):
    return [pytest.param(each.text, id=f"{each.page}:{each.line}") for each in BLOCKS if each.run is run]


def bash(commands, folder, variables):
    path = os.pathsep.join([variables.get("PATH", ""), str(Path(sys.executable).parent), os.environ["PATH"]])
    identity = {f"GIT_{who}_{part}": "test" for who in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    return subprocess.run(
        ["bash", "-e", "-c", commands],
        cwd=folder,
        env=os.environ | identity | variables | {"PATH": path.lstrip(os.pathsep)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )


def missing_lines(shown, printed):
    """The lines of a page's sample of output that were not printed. A `…` stands for any text."""
    patterns = {line: ".*".join(map(re.escape, line.strip().split("…"))) for line in shown.splitlines()}
    return [line for line, pattern in patterns.items() if not re.search(pattern, printed)]
