"""A tiny repository, its user's command line, and plain git to look at it with."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass

from tests.support.client import Place
from tests.support.repository import git, make_repository, write_files

GATE = "sh check.sh"
# Each file in tests/ is a test.
CHECK = """\
for file in tests/*; do
  if sh "$file"; then failure=; else failure='<failure/>' code=1; fi
  cases="$cases<testcase name='$file'>$failure</testcase>"
done
[ -z "$WORKFLOW_RESULTS" ] || echo "<testsuite>$cases</testsuite>" > "$WORKFLOW_RESULTS/junit.xml"
exit ${code:-0}
"""
TESTS = {
    "tests/whole": """\
while read -r word what; do
  case $word in
    BROKEN) exit 1;;
    NEEDS) test -e "$what" || exit 1;;
    USES) grep -qx "$what" node_modules/dep/version || exit 1;;
    FLAKY) if [ -n "$WORKFLOW_SCRATCH" ] && mkdir "$WORKFLOW_SCRATCH/$what" 2>&-; then exit 1; fi;;
  esac
done <<END
$(cat work/*)
END
""",
    "tests/together": "set -- clash/*; test $# -le 2\n",
    "tests/spare": "true\n",
}
FILES = {
    "check.sh": CHECK,
    **TESTS,
    ".gitignore": "*.local\nnode_modules\n",
    "shared.txt": "start\n",
    "old.txt": "old\n",
    "work/keep": "",
    "clash/keep": "",
}
# The real one would cost more than the rest of a seed.
NPM = """\
#!/bin/sh
case "$*" in *--dry-run*) exit;; esac
mkdir -p node_modules/dep && tr -dc 0-9 < package.json > node_modules/dep/version
"""
KEEP_BOTH = "sed -i -e '/^|||||||/,/^=======/d' -e '/^[<=>]\\{7\\}/d' *.txt"


@dataclass
class Ending:
    """What one command left."""

    code: int
    stdout: str
    stderr: str
    programs: list[str]
    prompts: list[str]

    @property
    def json(self):
        assert self.stdout.startswith(("{", "[")), self.stderr
        return json.loads(self.stdout)

    @property
    def id(self):
        """None if it was stopped before it had a run."""
        found = re.search(r"Started (wf_\w+)", self.stderr)
        return found and found[1]

    @property
    def result(self):
        assert self.json["status"].startswith("completed"), self.json["error"]
        return self.json["result"]


class Site:
    def __init__(self, folder, forks):
        self._folder, self._forks = folder, forks
        self._place = Place(folder, MCP_WORKFLOWS_MODEL="ollama:scripted")
        (self._place.user / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.project = make_repository(self._place.project, FILES)
        self.resolver, self.approve = KEEP_BOTH, True

    def add_a_dependency(self):
        write_files(tools := self._folder / "tools", {"npm": NPM})
        (tools / "npm").chmod(0o755)
        self._place.environment["PATH"] = f"{tools}:{self._place.environment['PATH']}"
        self.commit_in(self.project, {"package.json": '{"dependencies": {"dep": "1"}}\n'})
        _install(self.project)

    def command(self, *arguments, stop=None):
        """`stop` has `how`: "exit", "kill" or "crash", and the number `at` or a `word` of a program."""
        job = {
            "folder": str(self._folder),
            "project": str(self.project),
            "environment": self._place.environment,
            "arguments": arguments,
            "agents": {"resolver": self.resolver, "approve": self.approve},
            "stop": stop,
        }
        (self._folder / "prompts").write_text("")
        print(json.dumps(job), file=self._forks.stdin, flush=True)
        code = int(self._forks.stdout.readline())
        stdout, stderr, *lists = (
            (self._folder / name).read_text() for name in ("stdout", "stderr", "programs", "prompts")
        )
        assert "Traceback" not in stderr, stderr
        return Ending(code, stdout, stderr, *([*map(json.loads, text.splitlines())] for text in lists))

    def run(self, script, *, resume=None, stop=None):
        (file := self._folder / "script.js").write_text(f"const gate = '{GATE}'\n{script}")
        resuming = ["--resume", resume] if resume else []
        return self.command("run", str(file), "--access", "write", "--json", *resuming, stop=stop)

    def report(self, run_id):
        return self.command("report", run_id).stdout

    def git(self, *arguments):
        return git(self.project, *arguments)

    def tries(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.project, capture_output=True).returncode == 0

    def branches(self):
        """The tip of each."""
        listed = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def holds(self, branch, commit):
        return self.tries("merge-base", "--is-ancestor", commit, branch)

    def work_on(self, branch):
        """The names of the files that writers have put there."""
        return sorted(set(self.git("ls-tree", "--name-only", f"{branch}:work").split()) - {"keep"})

    def commit_in(self, folder, files, subject="My own change"):
        write_files(folder, files)
        git(folder, "add", "--", *files)
        git(folder, "commit", "--quiet", "--message", subject, "--", *files)
        return git(folder, "rev-parse", "HEAD")

    def commit_on(self, branch, files, subject="My own change"):
        folder = self._folder / "by-hand"
        self.git("worktree", "add", "--quiet", "--force", str(folder), branch)
        commit = self.commit_in(folder, files, subject)
        self.git("worktree", "remove", "--force", str(folder))
        return commit

    def collect_garbage(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--quiet", "--prune=now")

    def clone(self, commit):
        """A fresh clone at that commit, which a branch must hold."""
        folder = self._folder / "clone"
        shutil.rmtree(folder, ignore_errors=True)
        self.git("clone", "--quiet", "--no-checkout", "--template=", ".", str(folder))
        assert git(folder, "for-each-ref", "--contains", commit), f"No branch holds {commit}."
        git(folder, "checkout", "--quiet", "--detach", commit)
        return folder


def _install(folder):
    subprocess.run(["sh", "-c", NPM], cwd=folder, check=True)


def passes(clone):
    if (clone / "package.json").exists():
        _install(clone)
    return subprocess.run(GATE.split(), cwd=clone, capture_output=True).returncode == 0
