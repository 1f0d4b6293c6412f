import pytest

from mcp_workflows.scripts.checks import check_script
from mcp_workflows.scripts.reading import read_script

META = {"js": "export const meta = { name: 'a' }\n", "py": "meta = {'name': 'a'}\n"}


@pytest.mark.parametrize(
    ("language", "line", "severity", "said", "marked"),
    [
        ("js", "log('é😀', Date.now())", "error", "Pass the value in args", "Date"),
        ("js", "log(`${new Date()}`)", "error", "new Date() reads the clock", "new"),
        ("js", "log(Date())", "error", "Date() reads the clock", "Date"),
        ("js", "args.sort(Math.random)", "error", "Math.random reads", "Math"),
        ("js", "import fs from 'fs'", "error", "cannot import", "import"),
        ("js", "await import('fs')", "error", "cannot import", "import"),
        ("js", "const fs = require('fs')", "error", "cannot import", "require"),
        ("js", "new Promise(done => setTimeout(done, 1))", "error", "no timers", "setTimeout"),
        ("js", "agent('x', { shema: S })", "error", "Did you mean 'schema'?", "shema"),
        ("js", "const o = { colour }; agent('x', o); agent('y', { ...o })", "warning", "'colour'", "colour"),
        ("js", "agent('x', { label, tier: 'quick' })", "error", "Bad option tier", "tier"),
        ("js", "agent('x', { tier: 'fast', model: 'a' })", "error", "not both", "tier"),
        ("js", "agent('x', { schema: { type: 'text' } })", "error", "not valid JSON Schema", "schema"),
        ("js", "shell('x', { timeout: 1 })", "error", "Did you mean 'timeoutMs'?", "timeout"),
        ("py", "log('é😀'); import random", "error", "Pass the value in args", "import"),
        ("py", "log(datetime.datetime.now())", "error", "reads the clock", "datetime"),
        ("py", "from os import path", "error", "cannot import os", "from"),
        ("py", "agent('é', lable=x)", "error", "Did you mean 'label'?", "lable"),
        ("py", "agent('x', {'colour': 1})", "warning", "'colour'", "'colour'"),
    ],
)
def test_a_fault_is_found_at_its_place(language, line, severity, said, marked):
    [finding] = check_script(read_script(META[language] + line, language))
    assert (finding.severity, finding.line) == (severity, 2)
    assert said in finding.message
    assert line[finding.column - 1 :].startswith(marked)


@pytest.mark.parametrize(
    ("language", "line"),
    [
        (
            "js",
            "agent('Date.now() import', { agentType: 'Plan', timeout_ms: 1, [k]: 1 }) // Math.random()",
        ),
        ("js", "log(new Date(args.now), Date.parse(args.now), Math.max(1), a.import, { import: 1 })"),
        ("js", "const ask = (a, b) => a; const fetch = ask; ask('x', { shema: 1 }); fetch()"),
        ("py", "import json, re\nfrom collections import Counter\nagent('import os', label='a', **more)"),
        ("js", "if (typeof setTimeout === 'function') setTimeout(log, 1)"),
        ("py", "def ask(a, shema): pass\nask('x', shema=1)"),
    ],
)
def test_sound_code_has_no_findings(language, line):
    assert check_script(read_script(META[language] + line, language)) == []


def test_a_missing_meta_is_a_warning():
    [finding] = check_script(read_script("return 1"))
    assert finding.severity == "warning" and "no meta" in finding.message
