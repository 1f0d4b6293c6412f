"""Draws a script: writers, some built on others, then rejections and merges."""

import json
from dataclasses import dataclass

from tests.oracle.writers import RESOLVERS, Writer, draw_deed, settle_soundness

BRANCH = "out"
FOREIGN_FILE = "side.txt"
SWITCH = f"git switch --quiet -C side && touch {FOREIGN_FILE} && git add {FOREIGN_FILE} && git commit -m Side"
REASON = "It is the wrong approach"


@dataclass
class Script:
    writers: list[Writer]
    # The labels that each merge is given.
    merges: list[list[str]]
    gated: bool
    resolver: str | None
    # The user switches to another branch when the first writer is done.
    switches: bool

    @property
    def only_moves_forward(self):
        """A merge makes the branch again if that holds a later merge's work, or work that was redone."""
        return len(self.merges) == 1 and all(each.parent.sound for each in self.writers if each.parent)

    def text(self, project):
        first, *others = self.writers
        lines = [f"await {_work(first)}"] if self.switches else []
        if self.switches:
            lines.append(f"await agent({prompt(f'cd {project} && {SWITCH}; true')}, {{access: 'read'}})")
        waiting = others if self.switches else self.writers
        for depth in sorted({len(writer.line) for writer in waiting}):
            wave = (f"  () => {_work(writer)}," for writer in waiting if len(writer.line) == depth)
            lines += ["await parallel([", *wave, "])"]
        for writer in self.writers:
            if writer.rejected:
                lines.append(f"await worktree('{writer.name}', {{reject: '{REASON}'}})")
        options = f"into: '{BRANCH}'{', gate' * self.gated}{', resolve: true' * bool(self.resolver)}"
        merges = (f"  await merge({json.dumps(labels)}, {{{options}}})," for labels in self.merges)
        return "\n".join([*lines, "return [", *merges, "]"])


def prompt(command):
    return json.dumps(f"Run: {command}")


def _work(writer):
    name, gate = writer.name, ", gate" * writer.gated
    if writer.way == "isolated":
        return f"agent({prompt(writer.command)}, {{label: '{writer.label}', isolation: 'worktree'{gate}}})"
    if writer.way == "shell":
        call = f"shell({json.dumps(writer.command)}, {{worktree: '{name}'}})"
    else:
        call = f"agent({prompt(writer.command)}, {{worktree: '{name}'{gate}}})"
    if writer.read_meanwhile:
        call = f"Promise.all([{call}, agent('Run: ls', {{worktree: '{name}', access: 'read'}})])"
    base = f", {{base: '{writer.parent.name}'}}" if writer.parent else ""
    return f"worktree('{name}'{base}).then(() => {call})"


def _draw_writer(random, earlier, gated, has_dependency):
    name = f"w{len(earlier)}"
    writer = Writer(name, label=name, way=random.choice(["isolated", "isolated", "agent", "shell"]))
    last = earlier[-1] if earlier else None
    alone = [each for each in earlier if sum(other.label == each.label for other in earlier) == 1]
    can_share = last in alone and last.way == writer.way == "isolated" and not last.rejected
    if can_share and random.random() < 0.25:
        writer.name, writer.label = f"{last.name}-2", last.name
    else:
        writer.rejected = random.random() < 0.12
        if alone and random.random() < 0.3:
            writer.parent, writer.way = random.choice(alone), random.choice(["agent", "shell"])
    writer.gated = gated and writer.way != "shell"
    writer.read_meanwhile = writer.way != "isolated" and random.random() < 0.2
    writer.has_dependency = has_dependency
    draw_deed(random, writer)
    return writer


def draw_script(random):
    writers, gated = [], random.random() < 0.4
    has_dependency = random.random() < 0.15
    for _ in range(random.randint(2, 4)):
        writers.append(_draw_writer(random, writers, gated, has_dependency))
    settle_soundness(writers)
    labels = list(dict.fromkeys(writer.label for writer in writers))
    random.shuffle(labels)
    if len(labels) > 1 and random.random() < 0.25:
        labels.pop()
    cut = random.randrange(len(labels)) if random.random() < 0.3 else 0
    return Script(
        writers,
        merges=[part for part in (labels[:cut], labels[cut:]) if part],
        gated=random.random() < 0.75,
        resolver=random.choice([None, None, "keeps both sides", "keeps both sides", *RESOLVERS]),
        switches=random.random() < 0.1,
    )
