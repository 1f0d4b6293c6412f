import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.domain.access import Denial, Scope
from mcp_workflows.workspace.commands.denials import denials_in
from mcp_workflows.workspace.commands.grants import CommandGrants


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    reach = CommandGrants(frozenset(), frozenset({folder}), frozenset({folder / "scratch"}))
    return folder, lambda output: denials_in(output, 1, Scope(folder, (folder,)), reach)


@pytest.mark.parametrize(
    "line",
    [
        "bash: line 1: a b: Permission denied",
        "sh: 1: cannot create a b: Permission denied",
        "mkdir: cannot create directory \u2018a b\u2019: Permission denied",
        "sed: couldn't open temporary file ./a b: Permission denied",
        "fatal: Unable to create 'a b': Permission denied",
        "PermissionError: [Errno 13] Permission denied: 'a b'",
        "Error: EACCES: permission denied, open 'a b'",
        "rg: a b: Permission denied (os error 13)\r",
        "touch: a b: Operation not permitted",
    ],
)
def test_each_tools_wording_names_the_file(explain, line):
    folder, denials = explain
    assert denials(f"before\n{line}\n{line}") == (Denial(f"write {folder}/a b", 'access: "write"'),)


@pytest.mark.parametrize("line", ["git@host: Connection closed", "cat: scratch/a: Permission denied"])
def test_other_errors_are_not_denials(explain, line):
    assert explain[1](line) == ()


@given(st.lists(st.text() | st.sampled_from([": Permission denied\n", "'", "../", "\0", "x" * 300])))
def test_any_output_gives_a_few_printable_denials(explain, pieces):
    found = explain[1]("".join(pieces))
    assert len(found) <= 5
    assert all(denial.action.isprintable() for denial in found)
