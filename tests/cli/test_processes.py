"""Commands as real processes: interrupted, and two at once."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.small import SMALL_OPTIONS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and XDG folders")


@pytest.fixture
def start(tmp_path):
    processes = []

    def call(line, **environment):
        command = [sys.executable, "-m", "convchain.cli", *line.split(), *SMALL_OPTIONS]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # A shell's background jobs inherit these as ignored.
            preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (1, 2)],
        )
        processes.append(process)
        return process

    yield call
    for process in processes:
        with process:
            process.kill()


def interrupt(process, folder, pattern, number):
    """Send the signal once a file that matches the pattern shows that the work is under way."""
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    time.sleep(0.05)  # So that `generate` has a part of the design in hand.
    process.send_signal(number)
    assert (process.communicate()[1], process.returncode) == (b"", 128 + number)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("line", "under_way", "name"),
    [
        ("generate -o .", ".*.c", "SIGINT"),
        ("generate -o .", ".*.c", "SIGHUP"),
        ("synth -o . --report config.json", "*/working-*/netlist.log", "SIGTERM"),
    ],
)
def test_an_interrupted_command_leaves_the_files_as_they_were(
    start, tmp_path, line, under_way, name
):
    for file in ("convchain.v", "config.json"):
        (tmp_path / file).write_text("earlier")
    before = contents(tmp_path)
    interrupt(start(line), tmp_path, under_way, signal.Signals[name])
    assert contents(tmp_path) == before


def test_an_interrupted_build_is_finished_by_two_commands_at_once(start, tmp_path):
    # Zig keeps its usual cache, which takes long to fill.
    zig = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "zig")
    empty = {"XDG_CACHE_HOME": str(tmp_path), "ZIG_GLOBAL_CACHE_DIR": str(zig)}
    cache = tmp_path / "convchain"
    interrupt(start("run", **empty), cache, "*/design.c", signal.SIGTERM)
    assert [path.suffix for path in cache.iterdir()] in ([], [".lock"])

    both = [start("run --report r.json", **empty) for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in both] == [(b"", 0)] * 2
    assert json.loads((tmp_path / "r.json").read_bytes())["cycles"] > 0
    assert len(list(cache.glob("*.so"))) == 1
