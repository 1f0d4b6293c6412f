"""What the user can grant: how entries are read, and what they open. Nothing here makes a connection."""

import json
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Access, Denial, Grants
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.grants import checked_grants
from mcp_workflows.workspace.access.hosts import AllowedHosts, normal_host
from mcp_workflows.workspace.access.paths import OutOfReach, readable, writable
from mcp_workflows.workspace.access.secrets import Secrets
from mcp_workflows.workspace.commands.output import Output
from mcp_workflows.workspace.commands.running import run_command

pytestmark = pytest.mark.anyio

HOSTS = AllowedHosts.parse(("PyPI.test.", "*.hub.test", "bücher.test:8443", "[::1]:5432", "10.0.0.5:443"))


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("pypi.test", 443, True),
        ("pypi.TEST.", 80, True),
        ("pypi.test", 22, False),
        ("a.pypi.test", 443, False),
        ("a.b.hub.test", 443, True),
        ("hub.test", 443, False),
        ("nothub.test", 443, False),
        ("a.hub.test.other.test", 443, False),
        ("xn--bcher-kva.test", 8443, True),
        ("bücher.test", 443, False),
        ("127.0.0.1", 5432, True),
        ("localhost", 5433, False),
    ],
)
def test_names_patterns_and_ports(host, port, allowed):
    assert HOSTS.allows(normal_host(host), port) == allowed


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.6", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
        *("::1", "::", "fe80::1", "fd00::1", "::ffff:10.0.0.6", "64:ff9b::10.0.0.6", "no address"),
    ],
)
def test_an_address_that_is_not_public_needs_an_entry_of_its_own(address):
    assert not HOSTS.allows_address(address, 443)


@pytest.mark.parametrize(
    "address", ["10.0.0.5", "::ffff:10.0.0.5", "11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"]
)
def test_a_public_or_named_address_may_be_reached(address):
    assert HOSTS.allows_address(address, 443)


@pytest.mark.parametrize(
    ("grants", "said"),
    [
        *(
            (Grants(allowed_hosts=(entry,)), "is not a host")
            for entry in ("https://a.test", "a.test/x", "*", "a.*", "a.test:0", "a:99999", "", "127.1", "a b")
        ),
        (Grants(allowed_hosts=("localhost",)), "needs a port"),
        (Grants(pass_env=("GH_TOKEN=dummy",)), "'GH_TOKEN=…' in pass_env"),
        (Grants(write_paths=(Path("~"),)), "home folder"),
        (Grants(write_paths=(Path("~/mcp-workflows/runs/a"),)), "belongs to mcp-workflows"),
    ],
)
def test_an_entry_that_cannot_be_meant_is_refused(grants, said):
    with pytest.raises(Refusal, match=said):
        checked_grants(grants, Home.locate())


@given(st.text() | st.from_regex(r"[*.a1:\[\]]{0,12}", fullmatch=True))
def test_any_entry_is_read_or_refused(entry):
    try:
        entries = AllowedHosts.parse((entry,)).entries
    except Refusal as refusal:
        assert "allowed_hosts" in str(refusal)
    else:
        assert all(host.isascii() and 0 < port < 65536 for host, port in entries)


def test_values_are_masked_as_text_json_and_urls_spell_them(monkeypatch):
    secret = 'pä"ss/word'
    for name, value in {"PASSWORD": secret, "LONGER": f"{secret}-2", "DEBUG": "1"}.items():
        monkeypatch.setenv(name, value)
    mask = Secrets((), ("PASSWORD", "LONGER", "DEBUG", "UNSET")).mask
    text = f"1 {secret} {json.dumps(secret)} {quote(secret, safe='')} {secret}-2"
    assert mask(text) == '1 [masked PASSWORD] "[masked PASSWORD]" [masked PASSWORD] [masked LONGER]'


@given(st.lists(st.text("abc", max_size=7)))
def test_a_value_is_masked_wherever_the_stream_is_split(pieces):
    masks = {"ababc": "[1]", "abab": "[2]", "cca": "[3]"}
    whole, split = Output(masks), Output(masks)
    whole.add("".join(pieces).encode())
    for piece in pieces:
        split.add(piece.encode())
    whole.close()
    split.close()
    assert split.text() == whole.text()
    assert not any(secret in split.text() for secret in masks)


@pytest.mark.needs("confinement")
async def test_a_variable_is_passed_on_from_write_up_and_masked(namespaces, monkeypatch, project, writing):
    monkeypatch.setenv("GH_TOKEN", "dummy-token")
    use = ": ${GH_TOKEN:?}; echo $GH_TOKEN | tee $TMPDIR/seen; wc -c < $TMPDIR/seen"
    refused = Denial("read the variable GH_TOKEN", "pass_env in config.toml")
    assert (await run_command(use, writing)).denials == (refused,)
    scope = replace(writing, grants=Grants(pass_env=("GH_TOKEN",)))
    assert (await run_command(use, scope)).stdout.split() == ["[masked", "GH_TOKEN]", "12"]
    assert (await run_command(use, replace(scope, access=Access.READ))).code != 0


@pytest.mark.needs("confinement")
async def test_write_paths_open_a_folder_from_write_up(namespaces, tmp_path, in_run):
    folder = tmp_path / "out"
    scope = replace(in_run, grants=Grants(write_paths=(folder,)))
    result = await run_command("echo a > ../out/made; echo b > ../beside", scope)
    assert result.denials == (Denial(f"write {tmp_path / 'beside'}", "write_paths in config.toml"),)
    assert readable(scope, "../out/made").read_text(encoding="utf-8") == "a\n"
    assert writable(scope, "../out/more") == folder / "more"
    reading = replace(scope, access=Access.READ)
    result = await run_command("echo c > ../out/made", reading)
    assert result.denials == (Denial(f"write {folder / 'made'}", 'access: "write"'),)
    with pytest.raises(OutOfReach, match="read access only"):
        writable(reading, "../out/more")
