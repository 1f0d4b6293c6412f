import os
import shutil
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Grants
from mcp_workflows.workspace.access.layers import NAMESPACES_VARIABLE, namespaces_available
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.commands import proxy
from tests.workspace.conftest import bench, way  # noqa: F401

# Looked up before the environment is scrubbed.
PROGRAMS = {
    name: shutil.which(name)
    for name in ("go", "gh", "node", "npm", "cargo", "pnpm", "yarn", "turbo", "uv", "pre-commit")
}
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


@pytest.fixture(autouse=True)
def toolchains(monkeypatch, scrubbed_environment):
    assert all(PROGRAMS.values()), f"a toolchain is missing: {PROGRAMS}"
    folders = dict.fromkeys(str(Path(program).parent) for program in PROGRAMS.values())
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *folders]))
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)


@pytest.fixture(params=[True, False], ids=["namespaces", "no namespaces"])
def namespaces(request, monkeypatch, scrubbed_environment):
    if not request.param:
        monkeypatch.setenv(NAMESPACES_VARIABLE, "0")
    assert namespaces_available() == request.param
    return request.param


@pytest.fixture
def new_run(project):
    """The scope of a call in a new run."""
    home, runs = Home.locate(), iter(range(100))

    def scope(access="write", **grants):
        folders = AllowedFolders(project, home, Config(), Grants(**grants), home.scratch / str(next(runs)))
        return folders.scope(project, Access(access), web=False)

    return scope


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Serves a folder on loopback: plainly as localhost, and by HTTPS under a name that leads there."""
    folder, key, certificate = tmp_path / "index", tmp_path / "key.pem", tmp_path / "certificate.pem"
    folder.mkdir()
    subprocess.run(
        [
            *(
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:prime256v1",
                "-nodes",
            ),
            *("-subj", "/CN=index.test", "-addext", "subjectAltName=DNS:index.test"),
            *("-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    for name in ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"):
        monkeypatch.setenv(name, str(certificate))

    async def resolve(host, port):
        assert host == "index.test"
        return ["127.0.0.1"]

    monkeypatch.setattr(proxy, "resolve", resolve)
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) for _ in "ab")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    plain.folder = folder
    plain.url, plain.https = (
        f"http://localhost:{plain.server_port}",
        f"https://index.test:{secure.server_port}",
    )
    plain.hosts = (f"index.test:{secure.server_port}", f"localhost:{secure.server_port}")
    yield plain
    for server in (plain, secure):
        server.shutdown()
        server.server_close()
