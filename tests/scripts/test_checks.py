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
        ("py", "import random as r; log('é😀', r.choice(x))", "error", "Pass the value in args", "r.choice"),
        ("py", "from datetime import date; date.today()", "error", "reads the clock", "date.today"),
        ("js", "await parallel([]).filter(Boolean)", "error", "Write (await parallel(...))", "filter"),
        ("py", "await agent('x')['a']", "error", "Write (await agent(...))", "['a']"),
        ("py", "from time import time; log(time())", "error", "time.time() reads", "time()"),
        ("js", "await agent.start('x')", "error", "has no agent.start()", "agent"),
        ("py", "log.info('x')", "error", "has no log.info()", "log"),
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
            "agent('Date.now() import', { timeout_ms: 1, [k]: 1 }).then(log) // Math.random()",
        ),
        ("js", "log(new Date(args.now), Date.parse(args.now), Math.max(1), a.import, { import: 1 })"),
        ("js", "const ask = (a, b) => a; const fetch = ask; ask('x', { shema: 1 }); fetch()"),
        ("py", "import datetime\nagent('time.time()', label=datetime.date(1, 1, 1), **more)"),
        ("js", "if (typeof setTimeout === 'function') setTimeout(log, 1)"),
        ("js", "await agent.call(null, 'x'); if (agent.start) agent.start('x')"),
        ("js", "for (const agent of args) agent.start()"),
        ("py", "def ask(a, shema): pass\nask('x', shema=1)"),
    ],
)
def test_sound_code_has_no_findings(language, line):
    assert check_script(read_script(META[language] + line, language)) == []


def test_a_missing_meta_is_a_warning():
    [finding] = check_script(read_script("return 1"))
    assert finding.severity == "warning" and "no meta" in finding.message
