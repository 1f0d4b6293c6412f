"""One seed's story: a script is run, stopped and resumed, and its user acts in between."""

import json

from tests.oracle import claims
from tests.oracle.scripts import BRANCH
from tests.oracle.user import ACTS
from tests.oracle.writers import RESOLVERS


class Story:
    acts = ACTS

    def __init__(self, site, script, random, tell):
        self.site, self.script, self.random, self.tell = site, script, random, tell
        site.resolver, site.approve = RESOLVERS[script.resolver or "gives up"]
        if script.writers[0].has_dependency:
            site.add_a_dependency()
        self.base = site.branches()["main"]
        # The JSON of the latest run.
        self.run = None
        # The result's tip, and the work on each branch, before the latest command.
        self.tip, self._work = None, {}
        # Commits of the user, or of the user's own merges.
        self.kept = []
        # The user has done nothing that a fresh run would end differently for.
        self.comparable = True
        self.undisturbed = not script.switches
        # The script has got as far as its rejections.
        self.has_rejected = False
        self._files = 0

    def launch(self, stop=None, *, afresh=False):
        """Resumes the latest run, if there is one. Gives the number of programs that it started."""
        earlier = self.run and self.run["run_id"]
        resume = None if afresh else earlier
        self.tell(f"{'Resume' if resume else 'Run'}{f', with {stop}' if stop else ''}.")
        ending = self.site.run(self.script.text(self.site.project), resume=resume, stop=stop)
        if stop:
            self.tell(f"The program at that moment: {ending.programs[stop['at'] - 1 : stop['at']]}")
        if ending.stdout:
            self.run = ending.json
        elif runs := self.site.command("status", "--json").json:
            self.run = self.site.command("status", runs[0]["run_id"], "--json").json
        # A command that is killed before it has made a run claims nothing. The earlier run spoke of its day.
        if self.run and self.run["run_id"] != earlier:
            self.tell(f"{self.run['status']} in {self.run['run_dir']}: {json.dumps(self.run['result'])}")
            self.check_run(ending, has_ended=not stop or self.run["status"] != "interrupted")
        self._look()
        return len(ending.programs)

    def check_run(self, ending, *, has_ended):
        if has_ended:
            self.has_rejected = True
            claims.check_result(self)
        claims.check_worktrees(self)

    def let_the_user_act(self):
        for act in self.random.choices(
            list(self.acts), list(self.acts.values()), k=self.random.randint(0, 3)
        ):
            name = act.__name__.replace("_", " ")
            self.tell(f"The user {name}.")
            if self.run and act(self):
                self.undisturbed = False
                self._look()
            else:
                self.tell("  That was not possible.")

    def _look(self):
        claims.check_history(self)
        tips = self.site.branches()
        self.tip = tips.get(BRANCH)
        self._work = {branch: self.site.work_on(branch) for branch in (BRANCH, "later") if branch in tips}

    def had(self, branch, writer):
        """A branch only moves forward, so work that it had stays, also if a later merge rejects it."""
        return writer.name in self._work.get(branch, ())

    def new_file(self):
        self._files += 1
        return f"mine-{self._files}"

    def keep(self, commit):
        self.kept.append(commit)

    def forget_what_is_gone(self):
        """What the user deletes is not lost by a run."""
        self.kept = [each for each in self.kept if self.site.git("branch", "--contains", each)]
        self.tip = None
