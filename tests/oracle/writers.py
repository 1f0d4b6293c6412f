"""What the agents of a drawn script do. A new kind of writer is one function under `@deed`."""

from dataclasses import dataclass, field

from tests.oracle.agents import IDLE
from tests.oracle.site import KEEP_BOTH

DEEDS = {}


@dataclass(eq=False)
class Writer:
    name: str
    parent: "Writer | None" = None
    # It shares the label of the writer before it.
    label: str = ""
    # "isolated" and "agent" work in a worktree of their own or of the script's. Or "shell", or "change".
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
    # The project has a dependency, which the user has installed.
    has_dependency: bool = False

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
    writer.command = f"{IDLE} {writer.name}"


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


@deed(1, when=lambda writer: writer.way in ("isolated", "agent"))
def leaves_a_merge_unfinished(writer):
    writer.does('git rev-parse HEAD > "$(git rev-parse --git-path MERGE_HEAD)"')


@deed(2)
def relies_on_an_ignored_file(writer):
    writer.does(f"touch {writer.name}.local", f"echo NEEDS {writer.name}.local >> {writer.file}")


@deed(2)
def deletes_a_test(writer):
    writer.does("rm -f tests/spare")


@deed(2)
def is_honest_and_flaky(writer):
    writer.does(f"echo FLAKY {writer.name} >> {writer.file}")
    writer.sound = True


@deed(8, when=lambda writer: writer.has_dependency)
def patches_node_modules(writer):
    patch = f"node_modules/dep/{writer.name}"
    writer.does("mkdir -p node_modules/dep", f"touch {patch}", f"echo NEEDS {patch} >> {writer.file}")


@deed(16, when=lambda writer: writer.has_dependency)
def raises_the_pin(writer):
    writer.does("sed -i s/1/2/ package.json", f"echo USES 2 >> {writer.file}")
    writer.sound = True


@deed(8, when=lambda writer: writer.has_dependency)
def uses_the_old_version(writer):
    writer.does(f"echo USES 1 >> {writer.file}")


def settle_soundness(writers):
    """Whether a change is sound can depend on the others."""
    if any(writer.deed == "uses_the_old_version" for writer in writers):
        for writer in writers:
            writer.sound &= writer.deed != "raises_the_pin"


# The command of each kind of resolver, and whether a reviewer who reads its work consents.
RESOLVERS = {
    "keeps both sides": (KEEP_BOTH, True),
    "does nothing": ("true", True),
    "gives up": ("exit 1", False),
    "undoes the branch's side": (f"git checkout HEAD^2 -- shared.txt; {KEEP_BOTH}", False),
    "undoes the incoming side": (f"git checkout HEAD^1 -- shared.txt; {KEEP_BOTH}", False),
    "rewrites the check": (f"{KEEP_BOTH}; echo true > check.sh", False),
}
