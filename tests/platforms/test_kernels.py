"""The real command on kernels that lack a feature, as containers and emulators do."""

import subprocess

import pytest

from tests.platforms.jobs import check_that_reviews_work, command, run_script
from tests.support.client import COMMAND
from tests.support.kernels import lacking

pytestmark = [pytest.mark.needs("linux", "confinement", "namespaces"), pytest.mark.slow]

ESCAPE = "return (await shell('echo x >../escaped; echo x >made && chmod +x made && echo done')).stdout"


def doctor(place, *features):
    report = command(place, "doctor", before=lacking(*features))
    found = {}
    for finding in report["findings"]:
        found.setdefault(finding["check"], []).append("{status}: {message} {fix}".format(**finding))
    return report["ok"], {check: "\n".join(lines) for check, lines in found.items()}


@pytest.mark.parametrize(
    ("missing", "left", "commands"),
    [("landlock", "seccomp", "warning: They cannot be confined"), ("seccomp", "landlock", "ok: Confined")],
)
def test_with_one_layer_reviews_work_in_full_and_doctor_says_which(place, model, missing, left, commands):
    check_that_reviews_work(place, model, lacking(missing))

    healthy, said = doctor(place, missing)
    assert healthy and said["workflows"].startswith("ok")
    assert f"rlimits, {left}. Missing: {missing}." in said["worker"]
    assert said["commands"].startswith(commands) and f"Missing: {missing}" in said["commands"]


def test_without_landlock_no_command_runs_below_full_access(place):
    run = run_script(place, ESCAPE, "--access", "write", before=lacking("landlock"))
    assert run["status"] != "completed" and not (place.project / "made").exists()


def test_without_listeners_or_namespaces_commands_are_still_confined(place):
    features = ("listeners", "namespaces")
    run = run_script(place, ESCAPE, "--access", "write", before=lacking(*features))
    assert (run["status"], run["result"]) == ("completed", "done\n")
    assert not (place.project.parent / "escaped").exists()

    healthy, said = doctor(place, *features)
    assert healthy and said["commands"].startswith("ok: Confined")
    assert "Missing: seccomp listener" in said["commands"] and "user.max_user_namespaces" in said["commands"]


def test_with_neither_layer_scripts_run_only_if_the_config_allows_it(place):
    bare = lacking("landlock", "seccomp")
    refused = subprocess.run(
        [*bare, COMMAND, "run", "code-review"], cwd=place.project, env=place.environment, capture_output=True
    )
    assert refused.returncode == 2 and b"allow_unconfined_scripts" in refused.stderr
    healthy, said = doctor(place, "landlock", "seccomp")
    assert not healthy and "allow_unconfined_scripts" in said["worker"] and "workflows" not in said

    place.configure("allow_unconfined_scripts = true")

    assert run_script(place, "return 1 + 1", before=bare)["result"] == 2
