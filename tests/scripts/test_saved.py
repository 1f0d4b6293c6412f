from pathlib import Path

import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.scripts.reading import read_script
from mcp_workflows.scripts.saved import Library
from tests.support.repository import write_files


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path, Home.locate(), [tmp_path / "extra"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".agents/workflows"


def flow(name, result=1):
    return f"export const meta = {{ name: '{name}' }}\nreturn {result}"


def own_entries(library):
    return {entry.path.name: entry for entry in library.entries() if entry.origin != "built-in"}


def test_each_folder_hides_the_later_ones(library, tmp_path):
    folders = [
        *((tmp_path / name / "workflows", "project") for name in (".pi", ".agents", ".claude")),
        (Home.locate().workflows, "user"),
        *((Path.home() / name / "workflows", "user") for name in (".pi/agent", ".claude")),
        (tmp_path / "extra", "extra"),
    ]
    for folder, _ in folders:
        write_files(folder, {"a.js": flow("audit")})
    for folder, origin in folders:
        assert library.find("audit").path == folder / "a.js"
        assert [(entry.path, entry.origin) for entry in own_entries(library).values()] == [
            (folder / "a.js", origin)
        ]
        (folder / "a.js").unlink()


def test_a_workflow_is_found_by_its_name_before_its_stem_and_read_afresh(library, folder):
    write_files(folder, {"a.js": flow("b"), "b.py": 'meta = {"name": "c"}\nreturn 1'})
    assert [library.find(name).path.name for name in "abc"] == ["a.js", "a.js", "b.py"]
    write_files(folder, {"a.js": flow("b", 2)})
    assert library.find("b").source.endswith("return 2")


def test_a_broken_file_is_listed_with_its_error_and_hides_no_other(library, folder, tmp_path):
    broken = {
        "a.js": "export const meta = { name: a }",
        "b.py": "return 1",
        "c.py": "meta = {'name': 'c'}\nif x",
    }
    write_files(folder, {**broken, "._a.js": "\0", "notes.md": "x"})
    write_files(tmp_path / "extra", {f"good-{name}.js": flow(name) for name in "abc"})
    entries = own_entries(library)
    assert set(entries) == {*broken, "good-a.js", "good-b.js", "good-c.js"}
    assert "pure literal" in entries["a.js"].error
    assert 'needs a meta. Start the file with: meta = {"name": "b"}' in entries["b.py"].error
    assert "line 2" in entries["c.py"].error
    assert {library.find(name).path.parent.name for name in "abc"} == {"extra"}


def test_asking_for_a_broken_file_gives_its_error_but_syntax_is_left_to_the_engine(library, folder):
    write_files(folder, {"a.js": "export const meta = { name: a }", "b.js": "return 1", "c.js": "return ("})
    with pytest.raises(Refusal, match=r"(?s)pure literal.*line 1 of a\.js"):
        library.find("a")
    with pytest.raises(Refusal, match="needs a meta"):
        library.find("b")
    assert library.find("c").source == "return ("


def test_an_unknown_name_lists_the_names_and_the_folders(library, folder):
    write_files(folder, {"audit.js": flow("audit")})
    with pytest.raises(Refusal, match=r"Did you mean 'audit'\?\nSaved workflows: audit") as refusal:
        library.find("audti")
    assert all(str(searched) in str(refusal.value) for searched in library.folders)


@pytest.mark.parametrize(
    ("source", "written"),
    [
        ("(async () => {})()", 'export const meta = { name: "new" };\n(async () => {})()'),
        ("#!/bin/run\nreturn None", '#!/bin/run\nmeta = {"name": "new"}\nreturn None'),
        ("/* é */ const meta = { name: 'old' } // old", '/* é */ const meta = { name: "new" } // old'),
        ("export const meta = { web: true }", 'export const meta = { name: "new", web: true }'),
        ("meta = {'description': 'é', 'name': 'old'}", "meta = {'description': 'é', 'name': \"new\"}"),
        ("meta = {'web': True}", 'meta = {"name": "new", \'web\': True}'),
    ],
)
def test_a_saved_script_is_found_under_its_new_name_and_otherwise_unchanged(library, folder, source, written):
    path = library.save(read_script(source), "new")
    found = library.find("new")
    assert (found.path, found.meta.name, found.source) == (path, "new", written)
    assert list(folder.iterdir()) == [path]


@pytest.mark.parametrize(
    "existing",
    [
        {"a.js": flow("a", 0)},
        {"a.js": flow("other")},
        {"a.js": "("},
        {"0.js": flow("a")},
        {"a.py": "meta = {'name': 'a'}"},
    ],
)
def test_saving_replaces_a_workflow_only_when_asked(library, folder, existing):
    write_files(folder, existing)
    script = read_script(flow("a", 2))
    with pytest.raises(Refusal, match="already saved as a"):
        library.save(script)
    assert {path.name: path.read_text() for path in folder.iterdir()} == existing
    library.save(script, overwrite=True)
    assert library.find("a").source == script.source
    assert library.save(script) == folder / "a.js"


@pytest.mark.parametrize(
    "name", ["", "..", "../a", "a/b", "a\\b", "/tmp/a", ".hidden", "a\n", "a\0", "a" * 300]
)
def test_a_name_cannot_leave_the_folder(library, tmp_path, name):
    with pytest.raises(Refusal, match="A name has up to 64"):
        library.save(read_script("return 1"), name)
    assert not list(tmp_path.iterdir())


def test_links_cannot_carry_a_save_out_of_the_project(tmp_path):
    write_files(tmp_path, {"outside/a.js": flow("a"), "one/.agents/workflows/.keep": "", "two/.keep": ""})
    (tmp_path / "one/.agents/workflows/a.js").symlink_to(tmp_path / "outside/a.js")
    (tmp_path / "two/.agents").symlink_to(tmp_path / "outside")
    Library(tmp_path / "one", Home.locate(), []).save(read_script("return 2"), "a", overwrite=True)
    with pytest.raises(Refusal, match="leads out of the project"):
        Library(tmp_path / "two", Home.locate(), []).save(read_script("return 2"), "a")
    assert [path.read_text() for path in (tmp_path / "outside").iterdir()] == [flow("a")]


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("return 1", "hidden", "would hide"),
        ("return 1", None, "no meta.name"),
        ("return (", "a", "not saved. SyntaxError"),
        ("const meta = await agent('x')", "a", "variable named meta"),
    ],
)
def test_a_save_that_could_not_be_found_again_is_refused(library, tmp_path, folder, source, name, cause):
    write_files(tmp_path, {".pi/workflows/hidden.js": flow("hidden")})
    with pytest.raises(Refusal, match=cause):
        library.save(read_script(source), name, overwrite=True)
    assert not folder.exists()
