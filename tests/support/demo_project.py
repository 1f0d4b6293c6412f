"""The failing project of `mcp-workflows demo`, on which the manual's pages show their jobs."""

import re

from tests.support.manual import ROOT

EXAMPLE = ROOT / "mcp_workflows/cli/demo/failing-example"
FAILING = {file.name: file.read_text("utf-8") for file in EXAMPLE.glob("*.py")}
# Loading this environment's plugins would take most of each check's time.
FAILING["pytest.ini"] = "[pytest]\naddopts = --disable-plugin-autoload\n"
FIXES = {
    "prices.py": (
        "def parse_price(text):\n    return round(float(text) * 100)\n\n\n"
        'def format_price(cents):\n    return f"{cents / 100:.2f}"\n'
    ),
    "discounts.py": "def discount(cents):\n    return cents // 10 * (cents >= 2000)\n",
    "words.py": 'def counted(count, noun):\n    return f"{count} {noun}" + "s" * (count != 1)\n',
}


def fix_causes(request):
    """The files that a writer of `fix-all` writes for its causes."""
    causes = "".join(re.findall(r"(?m)^Cause: .*", request.first_prompt))
    return {file: text for file, text in FIXES.items() if file in causes}
