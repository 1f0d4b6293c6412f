import pytest

from mcp_workflows.domain.rows import rows_of


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"tasks": [{"id": "a", "task": "Add, then"}, {"id": "b", "task": "Use", "after": "a"}]}'),
        ("a.csv", 'ID,Task,After\na,"Add, then",\n\nb, Use,a\n,,\n'),
        ("a.CSV", "id;task;after;\na;Add, then\nb;Use;a;\n"),
        ("a.md", "- A note\n\n| Id | Task | After |\n|-|-|-|\n| a | Add, then | |\n| b | Use | a |\n"),
    ],
)
def test_each_format_gives_the_same_rows(name, text):
    rows = [(row["id"], row["task"], row.get("after", "")) for row in rows_of(name, text)]
    assert rows == [("a", "Add, then", ""), ("b", "Use", "a")]


@pytest.mark.parametrize(
    "text",
    [
        "# Plan\n\n* A note\n\nTo do:\n\n- [ ] a: Add it (after lunch)\n"
        "  - in detail\n- [ ] `b`: Use it (after: a)\n",
        "## Soon\n1. **a:** Add it\n   in detail\n## Later\n2. b: Use it (after a)\n```\n- no task\n```\n",
        "# Plan\n## a\nAdd it\n- in detail\n## b\nUse it.\n\nAfter: a\n",
    ],
)
def test_markdown_gives_a_row_for_each_entry(text):
    rows = rows_of("plan.md", text)
    assert [(row["id"], row["after"]) for row in rows] == [("a", []), ("b", ["a"])]
    assert "in detail" in rows[0]["task"]


def test_a_label_is_no_id_and_a_tick_is_kept():
    rows = rows_of("a.md", "- [x] Bug: one\n- [ ] Bug: two\n")
    assert [(row["id"], row["finished"]) for row in rows] == [("Bug: one", True), ("Bug: two", False)]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "id,task\na,Add, then\n", "row 1 has a cell under no heading"),
        ("a.csv", 'id,task\na,"Add\nb,Use\n', "line 3"),
        ("a.csv", "task,Task\na,b\n", "two columns"),
        ("a.json", '{"a": [], "b": []}', "one list"),
        ("a.xlsx", "", "only .json"),
    ],
)
def test_what_would_lose_text_is_refused(name, text, said):
    with pytest.raises(ValueError, match=said):
        rows_of(name, text)
