"""Puts the `outboard` binary into the wheel: cargo's release build, or `OUTBOARD_BINARY`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise SystemExit("Outboard runs on Linux only.")
        given = os.environ.get("OUTBOARD_BINARY")
        binary = checked(Path(given), self.metadata.version) if given else built(self.root)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        # `cargo xtask package` sets these two: the oldest glibc; man pages, completions, licences.
        platform = os.environ.get("OUTBOARD_WHEEL_PLATFORM") or platform
        if share := os.environ.get("OUTBOARD_WHEEL_SHARE"):
            build_data["shared_data"][share] = "share"
        build_data["shared_scripts"][str(binary)] = "outboard"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")


def checked(binary: Path, version: str) -> Path:
    binary = binary.expanduser()
    if not binary.is_absolute():
        raise SystemExit("OUTBOARD_BINARY must be an absolute path: pip builds in another place.")
    try:
        said = subprocess.run([binary, "--version"], capture_output=True, text=True).stdout
    except OSError as error:
        raise SystemExit(f"Cannot run OUTBOARD_BINARY: {error}") from None
    if said.split() != ["outboard", version]:
        raise SystemExit(f"OUTBOARD_BINARY is not outboard {version}: it says {said.strip()!r}.")
    return binary


def built(root: str) -> Path:
    cargo = shutil.which(os.environ.get("CARGO") or "cargo")
    if cargo is None:
        raise SystemExit(
            "Building Outboard takes Rust's cargo, which is not in PATH. Install Rust, or set "
            "OUTBOARD_BINARY to an `outboard` that is built already."
        )
    command = [cargo, "build", "--release", "--locked", "--package", "outboard"]
    # Cargo says where the binary is, whatever CARGO_TARGET_DIR and its own config hold.
    command += ["--bin", "outboard", "--message-format", "json-render-diagnostics"]
    ended = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True)
    if ended.returncode != 0:
        raise SystemExit("Cargo could not build Outboard; its errors are above.")
    messages = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith("{")]
    return Path([it["executable"] for it in messages if it.get("executable")][-1])
