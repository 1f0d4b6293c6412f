"""Real toolchains at `write`, with and without namespaces. bin/test-toolchains runs them, not as root."""

import hashlib
import json
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from mcp_workflows.domain.tasks import all_of
from mcp_workflows.workspace.commands.running import run_command
from tests.support.repository import git, make_repository, write_files
from tests.toolchains.registries import tarred, zipped

pytestmark = [pytest.mark.anyio, pytest.mark.toolchains, pytest.mark.timeout(600)]


async def output(command, scope):
    result = await run_command(command, scope)
    assert (result.code, result.denials) == (0, ()), result.stdout + result.stderr
    return result.stdout + result.stderr


async def test_pytest_passes_with_a_server_and_a_process_pool(namespaces, project, new_run):
    test = """
import concurrent.futures, http.server, threading, urllib.request

def test_server():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    assert b"test_all.py" in urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").read()

def test_pool():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        assert pool.submit(abs, -1).result() == 1
"""
    write_files(project, {"test_all.py": test})
    scope = new_run(allow_loopback=not namespaces)
    assert "2 passed" in await output("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q", scope)


async def test_node_suites_listen_on_a_port(namespaces, project, new_run):
    test = """
require('node:test')('serves', async () => {
  const server = require('http').createServer((_, answer) => answer.end('up'))
  await new Promise(ready => server.listen(process.env.PORT, 'localhost', ready))
  require('assert').equal(await (await fetch(`http://localhost:${server.address().port}`)).text(), 'up')
  server.close()
  server.closeAllConnections()
})"""
    write_files(project, {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": test})
    scope = new_run(allow_loopback=not namespaces)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1] if namespaces else 0
        said = await all_of(*[lambda: output(f"PORT={port} npm test", scope)] * 2)
    assert all("pass 1" in each for each in said)


async def test_gos_second_build_comes_from_the_cache_and_modules_from_the_users(namespaces, project, new_run):
    module = "module example.test/lib\n"
    downloads = Path.home() / "go/pkg/mod/cache/download/example.test/lib/@v"
    files = {"go.mod": module, "lib.go": 'package lib\nconst Name = "lib"\n'}
    zipped(
        downloads / "v1.0.0.zip", {f"example.test/lib@v1.0.0/{name}": text for name, text in files.items()}
    )
    write_files(downloads, {"v1.0.0.mod": module, "v1.0.0.info": '{"Version": "v1.0.0"}'})
    main = 'package main\nimport "example.test/lib"\nfunc main() { println(lib.Name) }\n'
    write_files(
        project, {"go.mod": "module app\ngo 1.21\nrequire example.test/lib v1.0.0\n", "main.go": main}
    )
    build = "GOSUMDB=off go build -mod=mod -v -o $TMPDIR/app && $TMPDIR/app"
    first = await output(build, new_run(allowed_hosts=("other.test",)))
    assert {"runtime", "example.test/lib", "lib"} <= set(first.split())
    assert set((await output(build, new_run())).split()) <= {"app", "lib"}


async def test_cargo_builds_with_the_users_crates_which_stay_as_they_are(project, new_run, index):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = index.folder / "crates/tiny/1.0.0/download"
    files = {"Cargo.toml": manifest.format("tiny"), "src/lib.rs": "pub const N: u8 = 7;"}
    tarred(crate, {f"tiny-1.0.0/{name}": text for name, text in files.items()})
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}, "yanked": False}
    listing = {"config.json": json.dumps({"dl": f"{index.url}/crates"}), "ti/ny/tiny": json.dumps(entry)}
    write_files(index.folder, listing)
    write_files(
        project,
        {
            ".cargo/config.toml": f'[registries.own]\nindex = "sparse+{index.url}/"\n',
            "Cargo.toml": manifest.format("app")
            + '[dependencies]\ntiny = { version = "1", registry = "own" }',
            "src/main.rs": 'fn main() { println!("got {}", tiny::N) }',
        },
    )
    subprocess.run(["cargo", "fetch"], cwd=project, check=True, capture_output=True)
    users = sorted(Path.home().glob(".cargo/**/*"))
    for scope in (new_run("read"), new_run(allowed_hosts=("other.test",)), new_run("read")):
        assert "got 7" in await output("cargo run --offline --locked", scope)
    assert sorted(Path.home().glob(".cargo/**/*")) == users


@pytest.mark.parametrize("way", ["localhost", "HTTPS"])
async def test_pip_installs_from_an_allowed_index(namespaces, project, new_run, index, way):
    zipped(
        index.folder / "tiny/tiny-1.0-py3-none-any.whl",
        {
            "tiny.py": "print('installed')",
            "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
            "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "tiny-1.0.dist-info/RECORD": "",
        },
    )
    venv.create(project / ".venv", symlinks=True)
    url, hosts = (index.https, index.hosts) if way == "HTTPS" else (index.url, (index.url[len("http://") :],))
    install = f"{sys.executable} -m pip --python .venv install --retries 0 -i {url} tiny && python -m tiny"
    assert (await run_command(install, new_run(allowed_hosts=("other.test",)))).code != 0
    assert (await output(install, new_run(allowed_hosts=hosts))).endswith("installed\n")


async def test_npm_git_and_gh_work_through_the_proxy(namespaces, tmp_path, monkeypatch, new_run, index):
    package = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "tiny.js"}}
    program = "#!/usr/bin/env node\nconsole.log('installed')"
    tarred(
        index.folder / "tiny.tgz", {"package/package.json": json.dumps(package), "package/tiny.js": program}
    )
    versions = {"1.0.0": {**package, "dist": {"tarball": f"{index.https}/tiny.tgz"}}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    write_files(index.folder, {"tiny": json.dumps(listing)})
    source = make_repository(tmp_path / "source", {"a.txt": "cloned\n"})
    git(index.folder, "clone", "--quiet", "--bare", str(source), "a.git")
    git(index.folder / "a.git", "update-server-info")
    monkeypatch.setenv("GH_TOKEN", "dummy-token")

    scope = new_run(allowed_hosts=index.hosts, pass_env=("GH_TOKEN",))
    # The machine's own npmrc may name other certificates.
    options = f"--no-audit --fetch-retries 0 --globalconfig $TMPDIR/none --registry {index.https}"
    install = f"echo {{}} > package.json && npm install {options} tiny && tiny"
    assert "installed" in await output(install, scope)
    assert await output(f"git clone -q {index.https}/a.git && cat a/a.txt", scope) == "cloned\n"
    result = await run_command(f"gh api {index.https}/tiny --jq .name && gh auth token", scope)
    assert (result.stdout, result.reached_host) == ("tiny\n[masked GH_TOKEN]\n", True)
