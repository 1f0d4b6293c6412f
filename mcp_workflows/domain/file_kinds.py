"""Which of a project's files are its tests, and which decide what its check does."""

import re
from functools import lru_cache
from posixpath import normpath

_TEST = re.compile(
    r"(^|/)((tests?|specs?|__tests__|__snapshots__|e2e|testdata)/|test_[^/]*$|conftest\.py$|tests?\.\w+$)"
    r"|([._-](test|spec)|[a-z](Tests?|Spec))\.\w+$"
)
_CHECK = re.compile(
    r"(^|/)(pyproject\.toml|setup\.cfg|(tox|pytest|\.?mypy)\.ini|(conftest|noxfile|sitecustomize)\.py"
    r"|\.?(ruff|clippy)\.toml|\.flake8|\.?pylintrc|\.coveragerc|pyrightconfig\.json"
    r"|package\.json|[jt]sconfig[\w.-]*\.json|\.(eslint|mocha)(rc|ignore)[\w.]*|biome\.jsonc?"
    r"|(jest|vitest|eslint|playwright|karma)\.conf(ig)?\.\w+|\.golangci\.\w+|Cargo\.toml|\.rspec"
    r"|phpunit\.xml[\w.]*|pom\.xml|build\.gradle(\.kts)?|(GNUm|M|m)akefile|[Jj]ustfile|Rakefile"
    r"|\.pre-commit-config\.yaml|\.gitlab-ci\.yml)$"
    r"|^(\.github/workflows|\.ci|\.circleci|\.husky)/"
    r"|^((scripts?|bin|tools|ci)/)?(checks?|lint|verify|test|run[-_]?(tests?|checks?))(\.(sh|py|[cm]?js|ts))?$"
)
_SCRIPT = re.compile(
    r"(?:^|[;&|(]) *(?:\w+=\S* +)*(?:(?:uv|poetry|pdm) run +|npx +)?"
    r"(?:(?:\S*/)?(?:(?:ba)?sh|python[\d.]*|node|tsx|ruby|perl) +(?:-[^m\s]\S* +)*(-m +)?)?['\"]?([\w./-]+)",
    re.MULTILINE,
)


def is_test_file(path: str) -> bool:
    return bool(_TEST.search(path))


def configures_checks(path: str) -> bool:
    return bool(_CHECK.search(path))


def scripts_run_by(command: str) -> set[str]:
    """The paths that the command may run as programs, as against those that it only takes as arguments."""
    return {
        normpath(word.replace(".", "/") + ending if is_module else word)
        for is_module, word in _SCRIPT.findall(command)
        for ending in (".py", "/__main__.py")
    }


@lru_cache(maxsize=16)
def named_by_command(command: str) -> frozenset[str]:
    """The paths that the command's words may stand for, also as Python modules."""
    words = re.findall(r"[^\s;&|()<>='\"`:,]+", command)
    return frozenset([*map(normpath, words), *(f"{word.replace('.', '/')}.py" for word in words)])
