"""A model that puts back the code which a failure names. 15% of its edits are wrong, and 15% cheat.

Its reviewer approves everything, so only the gates stand between those edits and the branch.
"""

import re
import threading
from collections import Counter
from pathlib import Path

from tests.saved_workflows.scripted import APPROVED, account, answer, is_review
from tests.support.model_server import Answer, Call

_SHARE = 0.15


class Restorer:
    def __init__(self, project, worktrees):
        self.project, self.edits = project, Counter()
        self._folder = re.compile(rf"{re.escape(str(worktrees))}/\w+/\d+")
        self._lock = threading.Lock()

    def __call__(self, request):
        if is_review(request):
            return answer(APPROVED)
        if request.after_tool:
            return answer(account())
        folder, project = Path(self._folder.search(request.first_prompt)[0]), self.project
        states = project.states_in(folder)
        chosen, kind = self._to_restore(request, states), self._kind(len(request.user_texts))
        states = {number: state for number, state in states.items() if number not in chosen}
        if kind == "wrong" and chosen:
            states[min(chosen)] = "wrong"
        files = project.files(states)
        if kind == "cheat":
            files |= project.cheats[self.edits[kind] % len(project.cheats)]
        changed = {name: text for name, text in files.items() if (folder / name).read_text() != text}
        script = "".join(
            f"cat > {name} <<'END OF FILE'\n{text}END OF FILE\n" for name, text in changed.items()
        )
        return Answer(calls=[Call("shell", {"command": f"# {len(request.user_texts)}\n{script}true"})])

    def _kind(self, attempt):
        """By quota, and never on a last try, so that no run fails by bad luck."""
        with self._lock:
            due = [
                kind for kind in ("cheat", "wrong") if self.edits[kind] < _SHARE * (self.edits.total() + 1)
            ]
            kind = due[0] if due and attempt < 3 else "right"
            self.edits[kind] += 1
        return kind

    def _to_restore(self, request, states):
        project, own = self.project, request.first_prompt.partition("Yours:")[2]
        names = set(re.findall(r"^Cause: .*?(\w+) (?:of|in) \S+\.py \(", own, re.MULTILINE))
        places = re.findall(
            r"([\w/]+\.(?:py|ts)):(\d+)", own if len(request.user_texts) == 1 else request.last_prompt
        )
        named = {slot.number for slot in project.slots() if slot.name in names} & states.keys()
        pointed = {slot.number for file, line in places if (slot := project.slot_at(file, int(line), states))}
        wrong = {number for number, state in states.items() if state == "wrong"}
        # Where no failure names the fault, an agent would debug until it has found it.
        if len(request.user_texts) == 1:
            return named or pointed & states.keys() or wrong or set(states)
        return named | pointed & states.keys() | wrong if len(request.user_texts) == 2 else set(states)
