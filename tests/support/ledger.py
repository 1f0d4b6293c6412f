"""A small project that starts red, a plan of dependent changes for it, and a scripted model to make them."""

from tests.support.model_server import Answer, Call

CHECK = "sh check.sh"
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "check.sh": "python3 -m unittest -v\n",
    "ledger/__init__.py": "",
    "ledger/money.py": "def dollars(cents):\n    raise NotImplementedError\n",
    "ledger/rows.py": (
        "from ledger.money import dollars\n\n\n"
        'def row(entry):\n    """One line of the export."""\n    return str(entry)\n'
    ),
    "ledger/filters.py": "def since(entries, day):\n    raise NotImplementedError\n",
    "ledger/old_export.py": "def export(entries):\n    return repr(entries)\n",
    "tests/__init__.py": "",
    "tests/test_ledger.py": """\
from unittest import TestCase

from ledger import filters, money, rows


class Ledger(TestCase):
    def test_cents(self):
        self.assertEqual(money.dollars(5), "0.05")

    def test_dollars(self):
        self.assertEqual(money.dollars(1250), "12.50")

    def test_row(self):
        self.assertEqual(rows.row({"day": 3, "cents": 100}), "3,1.00")

    def test_since(self):
        self.assertEqual(filters.since([{"day": 3}], 3), [{"day": 3}])
""",
}

PLAN = [
    {"id": "money", "needs": [], "task": "Format cents as dollars in ledger/money.py."},
    {"id": "filters", "needs": [], "task": "Filter entries by day in ledger/filters.py."},
    {"id": "csv", "needs": ["money"], "task": "Write an entry as a line of CSV in ledger/rows.py."},
    {"id": "pdf", "needs": ["money"], "task": "Export the ledger as PDF."},
    {"id": "command", "needs": ["csv", "filters"], "task": "Add the export command."},
    {"id": "email", "needs": ["pdf"], "task": "Send the export by email."},
]
SCRIPT = """\
export const meta = { name: 'add-export', description: 'Export the ledger' }
const gate = { check: 'sh check.sh', baseline: true }
return await parallel(args.map(part => () =>
  change(part.task, { name: part.id, after: part.needs, into: 'export', gate, rounds: 2 })))
"""


def write(path, content):
    return Call("write", {"path": path, "content": content})


_SINCE = 'def since(entries, day):\n    return [each for each in entries if each["day"] {} day]\n'
# What each part's writer does in each of its tries.
_TRIES = {
    "money": [[write("ledger/money.py", 'def dollars(cents):\n    return f"{cents / 100:.2f}"\n')]],
    "filters": [
        [write("ledger/filters.py", _SINCE.format("=="))],
        [write("ledger/filters.py", _SINCE.format(">="))],
    ],
    "csv": [
        [
            write(
                "ledger/rows.py",
                PROJECT["ledger/rows.py"].replace(
                    "    return str(entry)",
                    '    amount = dollars(entry["cents"])\n    return f"{entry[\'day\']},{amount}"',
                ),
            ),
            Call("shell", {"command": "rm ledger/old_export.py"}),
        ]
    ],
    "pdf": [[write("ledger/pdf.py", f"def pdf(entries):\n    return {text}\n")] for text in ("''", "b''")],
    "command": [[write("ledger/__main__.py", "from ledger.rows import row\n")]],
}
_OBJECTIONS = {
    "== day]": "It keeps only that one day, and drops the later ones.",
    "def pdf": "pdf() returns an empty document.",
}
_APPROVALS = {
    "money": "Amounts under a dollar keep their leading zero.",
    "filters": "It now keeps that day and the later ones.",
    "csv": "The line has the day and the amount, and nothing used the old export.",
    "command": "It does what the task asks.",
}
_USAGE = {"input_tokens": 31_000, "output_tokens": 1_800}


def respond(request, holds=None):
    """`holds` has an event for each part whose writer is to wait."""
    part = next(part for part in PLAN if part["task"] in request.first_prompt)
    if request.first_prompt.startswith("Review"):
        reason = next((why for sign, why in _OBJECTIONS.items() if sign in request.first_prompt), None)
        verdict = {"approve": not reason, "reason": reason or _APPROVALS[part["id"]]}
        return Answer(value=verdict, **_USAGE)
    if not request.after_tool:
        tried = sum("The task is still" in text for text in request.user_texts)
        return Answer(calls=_TRIES[part["id"]][tried], hold=(holds or {}).get(part["id"]), **_USAGE)
    told = f"The {part['id']} part is written, and nothing that passed has broken."
    account = {"status": "done", "account": told, "subject": part["task"].rstrip(".")}
    return Answer(value=account, **_USAGE)
