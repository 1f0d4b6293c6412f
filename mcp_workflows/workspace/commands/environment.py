"""A command's environment. A confined one gets no variable unless it is named here or by the user."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.toolchains import toolchain_variables
from mcp_workflows.workspace.git.answers import Answers, config_key
from mcp_workflows.workspace.git.refs import FALLBACK_IDENTITY
from mcp_workflows.workspace.git.running import GitError, as_pattern, git_items, inherited_environment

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
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
# The user's own git config can hold tokens, so only these keys are copied from it.
_GIT_KEYS = (
    r"^(user\.(name|email)|core\.(autocrlf|eol|quotepath|excludesfile)|init\.defaultbranch"
    r"|safe\.directory|filter\.lfs\..*)$"
)
# Each needs a key, a daemon or a file that a confined command cannot reach.
_GIT_OVERRIDES = (
    "commit.gpgsign",
    "tag.gpgsign",
    "core.fsmonitor",
    "maintenance.auto",
    "branch.autoSetupMerge",
)
_git_settings: Answers[list[tuple[str, str]]] = Answers(32)


async def users_git_settings(directory: Path) -> list[tuple[str, str]]:
    return await _git_settings.get(config_key(None), lambda: _ask_git_settings(directory))


async def _ask_git_settings(directory: Path) -> list[tuple[str, str]]:
    try:
        items = await git_items(directory, "config", "--global", "--includes", "--get-regexp", _GIT_KEYS)
    except GitError:  # None is set, or there is no git.
        return []
    return [(key, value) for key, _, value in (item.partition("\n") for item in items)]


def full_environment(scope: Scope) -> dict[str, str]:
    environment = {**inherited_environment(), **UNATTENDED}
    if sys.platform == "win32":
        # Into a pipe, Python would write the system's old code page.
        environment.setdefault("PYTHONIOENCODING", "utf-8")
    return _with_scopes_own(environment, scope)


def confined_environment(scope: Scope, folder: Path, more: Mapping[str, str]) -> dict[str, str]:
    """`folder` is the call's, and `more` points to its caches and its proxy."""
    granted = scope.granted
    passed = (*_PASSED_ON, *(_CERTIFICATES if granted.allowed_hosts else ()))
    environment = {
        **{name: os.environ[name] for name in passed if name in os.environ},
        **toolchain_variables(),
        **UNATTENDED,
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(folder / "tmp")),
        "HOME": str(folder / "home"),
        # Python takes an edit within the same second, to the same size, for no edit and runs stale bytecode.
        "PYTHONDONTWRITEBYTECODE": "1",
        "npm_config_update_notifier": "false",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_CONFIG_COUNT": str(len(_GIT_OVERRIDES)),
        **{f"GIT_CONFIG_KEY_{index}": key for index, key in enumerate(_GIT_OVERRIDES)},
        **{f"GIT_CONFIG_VALUE_{index}": "false" for index in range(len(_GIT_OVERRIDES))},
        **{name: os.environ[name] for name in granted.pass_env if name in os.environ},
        **more,
    }
    environment["PATH"] = os.pathsep.join([*_project_programs(scope), environment.get("PATH", os.defpath)])
    return _with_scopes_own(environment, scope)


def certificate_paths(scope: Scope) -> list[Path]:
    """Behind a company's proxy, HTTPS works only with the certificates that the user has named."""
    named = (os.environ.get(name, "") for name in _CERTIFICATES if scope.granted.allowed_hosts)
    return [real(path) for path in named if Path(path).is_absolute() and not Path.home().is_relative_to(path)]


def _with_scopes_own(environment: dict[str, str], scope: Scope) -> dict[str, str]:
    own = dict(scope.variables)
    if "PATH" in own and environment.get("PATH"):
        own["PATH"] += os.pathsep + environment["PATH"]
    if scope.scratch:
        own["WORKFLOW_SCRATCH"] = str(scope.scratch)
    return environment | own


def _project_programs(scope: Scope) -> Iterator[str]:
    """Nearest first. The command may be about to make them, so they need not exist."""
    for folder in (scope.directory, *scope.directory.parents):
        if within(folder, scope.roots):
            names = [".venv/bin", "node_modules/.bin"]
            if os.path.lexists(folder / "venv"):
                names.append("venv/bin")
            # PATH has no way to spell its own separator.
            if os.pathsep not in (seen := str(scope.seen_at(folder))):
                yield from (f"{seen}/{name}" for name in names)


def write_git_config(home: Path, settings: list[tuple[str, str]], unstaged: list[str]) -> None:
    """`unstaged` are the files that `git add` must pass over, from their repository's top."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    ignored = home / ".config" / "git" / "ignore"
    ignored.parent.mkdir(parents=True)
    with contextlib.suppress(OSError, RuntimeError):
        shutil.copyfile(Path(dict(settings).get("core.excludesfile", usual)).expanduser(), ignored)
    with ignored.open("ab") as file:
        file.write(os.fsencode("".join(f"\n/{as_pattern(name)}" for name in unstaged)))
    lines = []
    for key, value in (*FALLBACK_IDENTITY.items(), *settings):
        if key != "core.excludesfile":
            section, _, name = key.rpartition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    # Git reads a token from no variable, but `gh` hands it the one that the user has passed on.
    lines.append('[credential "https://github.com"]\n\thelper = !gh auth git-credential\n')
    (home / ".gitconfig").write_bytes(os.fsencode("".join(lines)))
