"""Running the tools that come from PyPI: Yosys, nextpnr and Zig's C++ compiler."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from convchain.hdl.errors import HardwareError

from .cache import locked


def _run(name: str, arguments: Sequence[str], folder: Path, log: Path | None = None) -> None:
    # -P keeps files in the output folder from being imported.
    result = subprocess.run(
        [sys.executable, "-P", *arguments],
        cwd=folder,
        # Zig's shared cache would take one folder's design.h for another's.
        env=os.environ | {"ZIG_LOCAL_CACHE_DIR": str(folder.resolve() / "zig")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if result.returncode:
        output = result.stdout + (log.read_bytes() if log and log.exists() else b"")
        lines = output.decode(errors="replace").splitlines()
        errors = [line for line in lines if "ERROR" in line or "error:" in line]
        cause = errors[0] if errors else f"exit status {result.returncode}"
        raise HardwareError(f"{name} failed: {cause.strip()}")


def _python_call(name: str) -> list[str]:
    package = "yosys" if name == "yosys" else "nextpnr_ecp5"
    function = f"run_{name.replace('-', '_')}"
    return ["-c", f"import sys, yowasp_{package} as t; sys.exit(t.{function}(sys.argv[1:]))"]


@cache
def _prepare(name: str) -> None:
    """Let one process at a time compile a tool.

    YoWASP rewrites its cached machine code in place, which crashes any process that is running it.
    """
    with locked(name) as folder:
        _run(name, [*_python_call(name), "--version"], folder)


def _yowasp(name: str, arguments: Sequence[str], folder: Path, log: str | None = None) -> None:
    """YoWASP has a private /tmp, so paths must be relative. Only its log keeps late errors."""
    _prepare(name)
    logging = ["-q", "-l", log] if log else []
    _run(name, [*_python_call(name), *logging, *arguments], folder, folder / log if log else None)


def yosys(commands: Sequence[str], folder: Path, log: str = "yosys.log") -> None:
    _yowasp("yosys", ["-p", "; ".join(commands)], folder, log)


def nextpnr_ecp5(arguments: Sequence[str], folder: Path) -> None:
    _yowasp("nextpnr-ecp5", arguments, folder, "nextpnr.log")


def ecppack(arguments: Sequence[str], folder: Path) -> None:
    _yowasp("ecppack", arguments, folder)


def zig(arguments: Sequence[str], folder: Path) -> None:
    _run("the C++ compiler", ["-m", "ziglang", *arguments], folder)
