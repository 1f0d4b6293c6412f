"""The operating system's layer by itself: trusted code in a confined process tries to get out."""

import subprocess
import sys
import textwrap

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is tested")

PRELUDE = """
import os, socket, sys
from sandbox_worker.confinement import confine_worker, landlock

def attempt(action):
    try:
        action()
    except (OSError, MemoryError) as error:
        print(type(error).__name__)
    else:
        print("allowed")
"""


def output_of(code, *arguments):
    program = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(program, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_every_layer_is_active():
    layers = output_of("print(*confine_worker(1 << 20))")
    assert layers == ["parent-death", "rlimits", "landlock", "seccomp"]


def test_files_sockets_processes_and_signals_are_refused(tmp_path):
    (tmp_path / "kept").write_text("kept")
    code = """
        os.chdir(sys.argv[1])
        parent = os.getppid()
        confine_worker(1 << 20)
        attempt(lambda: open("kept"))
        attempt(lambda: open("new", "w"))
        attempt(lambda: os.stat("kept"))
        attempt(lambda: os.unlink("kept"))
        attempt(lambda: socket.socket())
        attempt(lambda: socket.socket(socket.AF_UNIX))
        attempt(lambda: os.fork() or os._exit(0))
        attempt(lambda: os.posix_spawn("/bin/true", ["true"], {}))
        attempt(lambda: os.execv("/bin/true", ["true"]))
        attempt(lambda: os.kill(parent, 0))
    """
    assert output_of(code, tmp_path) == ["PermissionError"] * 10
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_landlock_alone_refuses_files(tmp_path):
    (tmp_path / "kept").write_text("kept")
    code = """
        os.chdir(sys.argv[1])
        landlock.restrict([])
        attempt(lambda: open("kept"))
        attempt(lambda: open("new", "w"))
        attempt(lambda: os.listdir())
    """
    assert output_of(code, tmp_path) == ["PermissionError"] * 3


def test_a_script_gets_its_memory_and_not_much_more():
    code = """
        import mmap
        confine_worker(100 << 20)
        attempt(lambda: mmap.mmap(-1, 100 << 20).close())
        attempt(lambda: bytes(200 << 20))
    """
    assert output_of(code) == ["allowed", "MemoryError"]


def test_javascript_runs_once_confined():
    code = """
        import quickjs
        confine_worker(64 << 20)
        print(quickjs.Context().eval("Array.from({length: 1e4}, (_, i) => i).reduce((a, b) => a + b)"))
    """
    assert output_of(code) == ["49995000"]


def test_a_spinning_worker_dies_when_its_parent_is_killed():
    worker = PRELUDE + "confine_worker(1 << 20)\nprint(os.getpid(), flush=True)\nwhile True: pass"
    host = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    with subprocess.Popen([sys.executable, "-c", host, worker], stdout=subprocess.PIPE) as parent:
        spinning = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            # The pipe closes only when the worker is gone.
            assert parent.communicate(timeout=30)[0] == b""
        except subprocess.TimeoutExpired:
            spinning.kill()
            raise


def test_a_worker_whose_host_is_already_gone_does_not_start(tmp_path):
    code = PRELUDE + "sys.stdin.read()\nconfine_worker(1 << 20)\nprint('started', file=sys.stderr)"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as worker:
        worker.stdout.close()
        worker.stdin.close()
        assert (worker.stderr.read(), worker.wait()) == (b"", 1)
