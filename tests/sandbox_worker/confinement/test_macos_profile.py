"""The profile of the script's sandbox on macOS, so that no rule changes unnoticed."""

import pytest
from inline_snapshot import snapshot


@pytest.mark.needs("posix")
def test_the_profile_allows_nothing_but_a_look_at_itself_and_the_hardware():
    from sandbox_worker.confinement.macos import PROFILE

    assert PROFILE.splitlines() == snapshot(
        [
            "(version 1)",
            "(deny default)",
            "(deny process-info*)",
            "(deny process-info-pidinfo)",
            "(allow process-info-pidinfo (target self))",
            '(allow sysctl-read (sysctl-name-prefix "hw."))',
            '(deny sysctl-read (sysctl-name-prefix "kern.procargs"))',
            "(deny system-fcntl (fcntl-command 80 110))",
        ]
    )
