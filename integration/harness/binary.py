"""Finds the `tieout` binary, and runs its commands."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COMMAND_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise RuntimeError(f"tieout printed no JSON: {self}") from None


def tieout_binary(variable: str = "TIEOUT_BIN") -> Path:
    """The binary that this environment variable names."""
    named = os.environ.get(variable)
    if not named or not Path(named).is_file() or not os.access(named, os.X_OK):
        raise SystemExit(f"{variable} must name the tieout binary, but is {named!r}. The Make targets set it.")
    return Path(named).resolve()


def tieout(*arguments: object, cwd: Path, env: dict[str, str] | None = None, binary: Path | None = None) -> Outcome:
    done = subprocess.run(
        [binary or tieout_binary(), *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)
