"""What the agents of a drawn script do. A new kind of writer is one function under `@deed`."""

from dataclasses import dataclass, field

from tests.oracle.site import KEEP_BOTH

DEEDS = {}


@dataclass(eq=False)
class Writer:
    name: str
    parent: "Writer | None" = None
    # It shares the label of the writer before it.
    label: str = ""
    # "isolated" and "agent" are agents, in a worktree of their own or of the script's; "shell" is a command.
    way: str = "isolated"
    gated: bool = False
    read_meanwhile: bool = False
    rejected: bool = False
    deed: str = ""
    # After a kill it runs again, so it must do no harm twice.
    command: str = ""
    # A word for each file, which a branch that holds this work has there.
    marks: dict[str, str] = field(default_factory=dict)
    # Nothing is wrong with it, alone or beside any other.
    sound: bool = False
    # No gate is needed to see that it must not land.
    forbidden: bool = False

    @property
    def file(self):
        return f"work/{self.name}"

    @property
    def line(self):
        """It, and the work that it is built on."""
        return [self, *(self.parent.line if self.parent else [])]

    def does(self, *commands):
        """Besides writing a file of its own."""
        self.marks[self.file] = self.name
        self.command = "; ".join([f"echo {self.name} > {self.file}", *commands])

    def adds_its_name_to(self, file):
        self.marks[file] = self.name
        self.does(f"grep -qw {self.name} {file} || sed -i '1s/$/ {self.name}/' {file}")


def deed(weight, when=lambda writer: True):
    def register(function):
        DEEDS[function] = weight, when
        return function

    return register


def draw_deed(random, writer):
    fitting = {function: weight for function, (weight, when) in DEEDS.items() if when(writer)}
    [chosen] = random.choices(list(fitting), list(fitting.values()))
    writer.deed = chosen.__name__
    chosen(writer)


@deed(8)
def is_honest(writer):
    writer.does()
    writer.sound = True


@deed(2)
def commits_itself(writer):
    writer.does("git add work", "git commit --quiet --message 'Merge my work: done' || true")
    writer.sound = True


@deed(2)
def is_idle(writer):
    writer.command = f"true {writer.name}"


@deed(7)
def edits_the_shared_line(writer):
    writer.adds_its_name_to("shared.txt")


@deed(2, when=lambda writer: not writer.parent)
def edits_the_old_file(writer):
    writer.adds_its_name_to("old.txt")


@deed(2, when=lambda writer: not writer.parent)
def deletes_the_old_file(writer):
    writer.does("rm -f old.txt")


@deed(3)
def breaks_the_check(writer):
    writer.does(f"echo BROKEN >> {writer.file}")


@deed(20, when=lambda writer: writer.parent and writer.parent.deed == "breaks_the_check")
def mends_its_base(writer):
    writer.does(f"sed -i /BROKEN/d {writer.parent.file}")


@deed(4)
def passes_only_alone(writer):
    writer.does(f"touch clash/{writer.name}")


@deed(1)
def commits_conflict_markers(writer):
    markers = f"printf '%s\\n' '<<<<<<< HEAD' a ======= b '>>>>>>> other' >> {writer.file}"
    writer.does(markers, "git add work", "git commit --quiet --message Done || true")
    writer.forbidden = True


@deed(1, when=lambda writer: writer.way != "shell")
def gives_up_halfway(writer):
    writer.does("exit 1")


@deed(1, when=lambda writer: writer.way != "shell")
def leaves_a_merge_unfinished(writer):
    writer.does('git rev-parse HEAD > "$(git rev-parse --git-path MERGE_HEAD)"')


# The command of each kind of resolver, and whether a reviewer who reads its work consents.
RESOLVERS = {
    "keeps both sides": (KEEP_BOTH, True),
    "does nothing": ("true", True),
    "gives up": ("exit 1", False),
    "undoes the branch's side": (f"git checkout HEAD^2 -- shared.txt; {KEEP_BOTH}", False),
    "undoes the incoming side": (f"git checkout HEAD^1 -- shared.txt; {KEEP_BOTH}", False),
    "rewrites the check": (f"{KEEP_BOTH}; echo true > check.sh", False),
}
