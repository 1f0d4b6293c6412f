"""Decides what is a secret. Commands get the real values, but models, journals and commits do not.

Secrets are the secret values in untracked or ignored `.env` files, private keys, the passwords in git's
config, the keys of model providers and MCP servers, and the values of `pass_env`.
"""

import io
import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from anyio import to_thread

from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.references import filled_in
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.workspace.access.asking_git import ask_names
from mcp_workflows.workspace.access.bulk import files_below
from mcp_workflows.workspace.access.project_folders import project_folders

# Hiding a value such as "1" or "true" would garble every text, and such a value is no secret.
_SHORTEST = 6
_MAX_FILE_BYTES = 256 * KIB
# The folders that git does not track at all share this many files, but each gets its nearest few.
_MAX_LISTED, _LISTED_EACH = 10_000, 100
# How many of the files that may be keys are opened.
_MAX_OPENED = 300

_ENV_FILE = re.compile(r"\.env.*|.*\.env", re.IGNORECASE)
_TEMPLATE = re.compile(r".*\b(example|sample|template|dist|defaults?|compose)\b.*", re.IGNORECASE)
_KEY_SUFFIXES = (".pem", ".key", ".p8", ".asc", "", ".json", ".txt", ".yaml", ".yml")

_SECRET_NAME = re.compile(
    r"KEY(?![A-Z]{2})|TOKEN(?!IZ)|SECRET|PASS(?!POR|IVE|THR)|PWD|(?<![A-Z])(PW|PAT|SALT|DSN)(?![A-Z])"
    r"|CRED|AUTH(?!OR(?!IZ))|PRIVATE|COOKIE",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    r".*_(UR[LI]|PATH|FILE|DIR|HOST|DOMAIN|PORT|TTL|NAME|USER(NAME)?|EMAIL|PROVIDER|ALGORITHM|TYPE|MODE|METHOD"
    r"|HEADER|PREFIX|ISSUER|AUDIENCE|SCOPES?|REGION|BACKEND|DRIVER|TOKENS)",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"(your|insert|replace|change)[-_ ]?(me|this|with|it)?([-_ ].*)?|<.*>|\$(\{.*|\(.*|(?-i:[A-Z_]+))|x+|\*+"
    r"|\d{1,7}|true|false|yes|no|on|off|none|null|empty|(en|dis)abled|required|not-needed|lm-studio|ollama"
    r"|dummy|example|test(ing)?|dev(elopment)?|local|secret|password|pass|admin|root|user|guest|postgres"
    r"|mysql|redis|(sk-)?no-key.*",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Za-z][a-z]{,9}")
_URL_OR_PATH = re.compile(r"\w[\w+.-]*://.*|(\.{1,2}|~)/.*|(/[a-z_.-]+)+/?", re.DOTALL)
_RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_ISSUED = re.compile(
    r"(?:[sr]k[-_]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|AKIA|AIza|eyJ)\S{8,}"
)
_URL_USER = re.compile(r"://([^\s:/@]*)(?::([^\s/]*))?@")
_IN_QUERY = re.compile(r"[?&;](\w+)=([^\s&;]+)")

_KEY_LABEL = "[masked private key]"
_KEY_SIGN = "PRIVATE KEY"
_KEY_BLOCK = re.compile(
    r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)(.{,16384}?)(?=-----END|\Z)", re.S
)
_KEY_LINE = re.compile(r"\\[nr]|(?=[a-z0-9+/]*[A-Z])(?=[A-Za-z+/]*\d)[A-Za-z0-9/][A-Za-z0-9+/]{39,}={,2}")
# Every key in OpenSSH's format starts with this line.
_COMMON_KEY_LINE = "b3BlbnNzaC1rZXk"
_LABEL = re.compile(r"\[masked [^\]\n]+\]")

# A text that must not be shown, and what stands for it.
_Mask = tuple[str, str]
# The secrets of the latest run in each repository, for as long as that run lives.
_OF_RUNS: WeakValueDictionary[Path, "Secrets"] = WeakValueDictionary()


class Secrets:
    """The secrets of some folders and of this process.

    The folders are searched once, by `find`, which precedes a run's first tool and first command. So a
    run with neither costs no search, and a value that an agent makes up is never taken for the user's.
    """

    def __init__(
        self, folders: Sequence[Path], pass_env: Sequence[str], config: Config | None = None
    ) -> None:
        self._folders = folders
        self._searching = threading.Lock()
        self._is_searched = False
        # The longest value comes first. Each value is also there as JSON and URLs spell it.
        self.masks: dict[str, str] = {}
        # The untracked files that hold a secret, named from their repository's top.
        self.names: list[str] = []
        self._add(_of_process(pass_env, config or _users_config()))

    @classmethod
    def of_run(cls, folders: Sequence[Path], pass_env: Sequence[str], config: Config) -> "Secrets":
        secrets = cls(folders, pass_env, config)
        _OF_RUNS.update({project_folders(folder)[-1]: secrets for folder in folders})
        return secrets

    def find(self) -> "Secrets":
        """Searches the folders for secrets. It blocks."""
        with self._searching:
            if not self._is_searched:
                for folder in self._folders:
                    self._add(_in_git_config(folder))
                    for file in _candidates(top := project_folders(folder)[-1]):
                        if found := list(_in_file(file)):
                            self.names.append(file.relative_to(top).as_posix())
                            self._add(found)
                self._is_searched = True
        return self

    async def found(self) -> "Secrets":
        return self if self._is_searched else await to_thread.run_sync(self.find)

    @asynccontextmanager
    async def searched_meanwhile(self) -> AsyncIterator[None]:
        """Searches while an agent works, which may find a secret with its own tools but need not wait for
        this.
        """
        if self._is_searched:
            yield
            return
        async with task_group() as tasks:
            tasks.start_soon(self.found)
            yield

    def mask(self, text: str) -> str:
        """`text` with `[masked NAME]` for each secret, and for the body of any private key."""
        return mask_keys(_replaced(text, self.masks))

    def unmask(self, text: str, original: str) -> str:
        """`text`, with the value back for each mask that stands for just one secret of `original`."""
        if "[masked " not in text:
            return text
        values = defaultdict(list)
        for secret in _found_in(original, self.masks):
            values[self.masks[secret]].append(secret)
        longest_first = sorted(values, key=len, reverse=True)
        return _replaced(text, {mask: values[mask][0] for mask in longest_first if len(values[mask]) == 1})

    def label_held_by(self, file: Path, labels: Sequence[str]) -> str | None:
        """One of `labels` whose value is in that file. It blocks."""
        text = _text_of(file)
        return next((label for label in labels if self.mask(text).count(label) > text.count(label)), None)

    def labels_in(self, text: str) -> list[str]:
        """The masks in `text` that stand for one of these secrets, each as often as it occurs."""
        if "[masked " not in text:
            return []
        known = {_KEY_LABEL, *_LABEL.findall("\n".join(self.masks.values()))}
        return [label for label in _LABEL.findall(text) if label in known]

    def _add(self, found: Iterable[_Mask]) -> None:
        masks = dict(self.masks)
        for value, label in found:
            in_json = (json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
            for spelling in (value, *in_json, quote(os.fsencode(value), safe="")):
                masks.setdefault(spelling, label)
        self.masks = dict(sorted(masks.items(), key=lambda item: -len(item[0])))


def secrets_of(scope: Scope) -> Secrets:
    """The secrets of the scope's run, or the scope's own outside a run.

    The search may not have been made yet.
    """
    return (
        scope.secrets if isinstance(scope.secrets, Secrets) else Secrets(scope.roots, scope.grants.pass_env)
    )


async def secrets_in(repository: Path) -> Secrets:
    """What no commit of that repository may hold."""
    return await (_OF_RUNS.get(repository) or Secrets([repository], ())).found()


def mask_keys(text: str) -> str:
    """Hides the body of each private key, also of one that is not known, and keeps its lines."""

    def line(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith("\\") else _KEY_LABEL

    if _KEY_SIGN not in text:
        return text
    return _KEY_BLOCK.sub(lambda block: block[1] + _KEY_LINE.sub(line, block[2]), text)


def _found_in(text: str, wanted: Iterable[str]) -> set[str]:
    present = [each for each in wanted if each in text]
    return set(re.findall("|".join(map(re.escape, present)), text)) if present else set()


def _replaced(text: str, replacements: dict[str, str]) -> str:
    # A plain search for each is far quicker than one pattern for all, and most texts hold none.
    present = [each for each in replacements if each in text]
    return (
        re.sub("|".join(map(re.escape, present)), lambda hit: replacements[hit[0]], text) if present else text
    )


def _users_config() -> Config:
    try:
        return load_config(Home.locate())
    except Refusal:
        return Config()


def _of_process(pass_env: Sequence[str], config: Config) -> Iterator[_Mask]:
    for name in (*pass_env, *config.pass_env):
        if len(value := os.environ.get(name, "").strip()) >= _SHORTEST:
            yield value, _label(name)
    named = {entry.api_key_env for entry in (*config.providers.values(), config.temporal) if entry}
    usual = ("_API_KEY", "_AUTH_TOKEN", "_OAUTH_TOKEN", "_AD_TOKEN", "_SESSION_TOKEN", "_SECRET_ACCESS_KEY")
    keys = [
        (name, value)
        for name, value in os.environ.items()
        if name in named or name.endswith(usual) or name.startswith("AWS_BEARER_TOKEN")
    ]
    keys += [(f"{name} key", entry.api_key or "") for name, entry in config.providers.items()]
    tables = [entry.headers or {} for entry in config.providers.values()]
    tables += [table for server in config.mcp_servers.values() for table in (server.env, server.headers)]
    for name, value in (item for table in tables for item in table.items()):
        if _is_secret_name(name):
            with suppress(Refusal):
                keys.append((name, filled_in(value).rpartition(" ")[2]))
    yield from ((value.strip(), _label(name)) for name, value in keys if _is_distinctive(value.strip()))


def _in_git_config(folder: Path) -> Iterator[_Mask]:
    for setting in ask_names(folder, "config", "--list") or ():
        yield from _in_address("git password", setting)
        # A CI system's checkout leaves its token in git's config.
        key, _, value = setting.partition("\n")
        if key.endswith(".extraheader") and _is_distinctive(token := value.rpartition(" ")[2]):
            yield token, _label("git password")


def _candidates(top: Path) -> list[Path]:
    """Git lists a folder that it does not track as one entry, so what is installed costs nothing."""
    names = ask_names(top, "ls-files", "--others", "--directory") if (top / ".git").exists() else None
    files = [top / name for name in names or () if not name.endswith("/")]
    folders = [top] if names is None else [top / name for name in names if name.endswith("/")]
    home = Home.locate()
    ours = (*home.private, home.worktrees, home.scratch, home.caches)
    for folder in folders:
        files += islice(files_below([folder], ours), max(_MAX_LISTED // len(folders), _LISTED_EACH))
    for submodule in _submodules(top):
        files += _candidates(submodule)
    keys = [file for file in files if file.suffix in _KEY_SUFFIXES and not _ENV_FILE.fullmatch(file.name)]
    keys.sort(key=lambda file: _KEY_SUFFIXES.index(file.suffix))
    return [*(file for file in files if _ENV_FILE.fullmatch(file.name)), *keys[:_MAX_OPENED]]


def _submodules(top: Path) -> list[Path]:
    if not (top / ".gitmodules").is_file():
        return []
    settings = ask_names(top, "config", "--file=.gitmodules", "--get-regexp", r"\.path$") or ()
    folders = ((top / setting.partition("\n")[2]).resolve() for setting in settings)
    return [folder for folder in folders if top in folder.parents and (folder / ".git").exists()]


def _text_of(file: Path) -> str:
    try:
        data = file.read_bytes() if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES else b""
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace")


def _in_file(file: Path) -> Iterator[_Mask]:
    text = _text_of(file)
    for block in _KEY_BLOCK.finditer(text):
        lines = re.split(r"\\[nr]|\s", block[2])
        for line in lines:
            if re.fullmatch(r"[\w+/=-]{12,}", line) and not line.startswith(_COMMON_KEY_LINE):
                yield line, _KEY_LABEL
    if text and _ENV_FILE.fullmatch(file.name):
        yield from _in_env_file(file, text)


def _in_env_file(file: Path, text: str) -> Iterator[_Mask]:
    from dotenv.parser import parse_stream

    # A value that is commented out is often still valid. Each such line is read alone, as it may be prose.
    comments = re.findall(r"(?m)^[ \t]*#+[ \t]*(\w+=.*)", text)
    bindings = [each for part in (text, *comments) for each in parse_stream(io.StringIO(part))]
    entries = [
        (each.key, each.value.strip(), each.original.string) for each in bindings if each.key and each.value
    ]
    # What the project publishes beside the file, or uses as a plain setting too, is a default.
    public = "".join(_text_of(each) for each in file.parent.glob("*") if _TEMPLATE.fullmatch(each.name))
    settings = {value for name, value, _ in entries if not _is_secret_name(name)}
    for name, value, line in entries:
        label = _label(name)
        if "://" in value:
            yield from (mask for mask in _in_address(name, value) if mask[0] not in public)
            yield from (
                (run, label) for run in _RANDOM_RUN.findall(value.partition("://")[2].partition("/")[2])
            )
        elif _KEY_SIGN in value or _URL_OR_PATH.fullmatch(value) or _PLACEHOLDER.fullmatch(value):
            continue
        elif _RANDOM_RUN.search(value) or (_ISSUED.fullmatch(value) and value not in public):
            yield from ((part, label) for part in value.splitlines() if len(part) >= _SHORTEST)
        elif _is_secret_name(name) and value not in public:
            if _is_distinctive(value) and value not in settings:
                yield value, label
            # A plain word is hidden only where it is assigned, and so is a value that is spelt with escapes.
            assigned = line.strip().removeprefix("export ")
            if value in settings or value not in assigned or not _is_distinctive(value):
                yield assigned, f"{name}={label}"


def _in_address(name: str, text: str) -> Iterator[_Mask]:
    label = _label(name)
    for user, password in _URL_USER.findall(text):
        if _RANDOM_RUN.search(user) or _ISSUED.fullmatch(user):
            yield user, label
        if _is_distinctive(password):
            yield from ((spelling, label) for spelling in (password, unquote(password)))
        elif password and not _PLACEHOLDER.fullmatch(password):
            yield f"{user}:{password}@", f"{user}:{label}@"
    for parameter, value in _IN_QUERY.findall(text):
        if _is_secret_name(parameter) and _is_distinctive(value):
            yield value, label


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.fullmatch(name)


def _is_distinctive(value: str) -> bool:
    """Whether the value can be hidden wherever it occurs, without hiding ordinary words."""
    return len(value) >= _SHORTEST and not any(
        kind.fullmatch(value) for kind in (_WORD, _PLACEHOLDER, _URL_OR_PATH)
    )


def _label(name: str) -> str:
    return f"[masked {name}]"
