"""The environment and home folder of a confined command. Nothing is passed on unless it is named here."""

import contextlib
import os
import shutil
from pathlib import Path

from mcp_workflows.workspace.git import GitError, git_records
from mcp_workflows.workspace.toolchains import toolchain_variables

FALLBACK_IDENTITY = {"user.name": "mcp-workflows", "user.email": "mcp-workflows@localhost"}

# Nobody is there to page, edit or type a password.
UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}

_PASSED_ON = (
    *("PATH", "USER", "LOGNAME", "SHELL", "TZ", "CI", "NO_COLOR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYENV_VERSION", "NODE_PATH", "NODE_ENV", "NVM_DIR"),
    *("JAVA_HOME", "GOROOT", "RUSTUP_TOOLCHAIN", "GEM_HOME", "GEM_PATH", "RBENV_VERSION", "DOTNET_ROOT"),
    *("CC", "CXX", "SDKROOT", "DEVELOPER_DIR", "GIT_CONFIG_NOSYSTEM"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
# The user's own git config can hold tokens, so only these keys are copied from it.
_GIT_KEYS = (
    r"^(user\.(name|email)|core\.(autocrlf|eol|quotepath|excludesfile)|init\.defaultbranch"
    r"|safe\.directory|filter\.lfs\..*)$"
)
# Each needs a key, a daemon or a file that a confined command cannot reach.
_GIT_OVERRIDES = ("commit.gpgsign", "tag.gpgsign", "core.fsmonitor", "maintenance.auto")


async def users_git_settings(directory: Path) -> list[tuple[str, str]]:
    try:
        records = await git_records(directory, "config", "--global", "--includes", "--get-regexp", _GIT_KEYS)
    except GitError:  # None is set, or there is no git.
        return []
    return [(key, value) for key, _, value in (record.partition("\n") for record in records)]


def furnish(scratch: Path, git_settings: list[tuple[str, str]]) -> dict[str, str]:
    """Lay out the scratch folder, and give the environment that points to it."""
    home, temporary = scratch / "home", scratch / "tmp"
    home.mkdir()
    temporary.mkdir()
    _write_git_config(home, git_settings)
    return {
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        **toolchain_variables(),
        **UNATTENDED,
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temporary)),
        "HOME": str(home),
        # Python takes an edit within the same second, to the same size, for no edit and runs stale bytecode.
        "PYTHONDONTWRITEBYTECODE": "1",
        "npm_config_update_notifier": "false",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_CONFIG_COUNT": str(len(_GIT_OVERRIDES)),
        **{f"GIT_CONFIG_KEY_{index}": key for index, key in enumerate(_GIT_OVERRIDES)},
        **{f"GIT_CONFIG_VALUE_{index}": "false" for index in range(len(_GIT_OVERRIDES))},
    }


def _write_git_config(home: Path, settings: list[tuple[str, str]]) -> None:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    ignored = home / ".config" / "git" / "ignore"
    ignored.parent.mkdir(parents=True)
    with contextlib.suppress(OSError, RuntimeError):
        shutil.copyfile(Path(dict(settings).get("core.excludesfile", usual)).expanduser(), ignored)
    lines = []
    for key, value in (*FALLBACK_IDENTITY.items(), *settings):
        if key != "core.excludesfile":
            section, _, name = key.rpartition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    (home / ".gitconfig").write_bytes(os.fsencode("".join(lines)))
