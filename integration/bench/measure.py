"""Runs one contender once, in a process of its own, and takes its time, memory and answer.

Linux counts the parent's peak memory in a child's, so nothing here or in `__main__` imports a large library.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from bench.workload import SAMPLES, Answer, Workload

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class UnfinishedError(Exception):
    """The contender gave no answer: it ran out of memory or time, or crashed."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    answer: Answer | None


def run(command: list[str], good_exit_code: int, timeout_seconds: float) -> tuple[str, float, int]:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        watchdog = threading.Timer(timeout_seconds, process.kill)
        watchdog.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            watchdog.cancel()
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if seconds >= timeout_seconds:
            raise UnfinishedError(f"no answer in {timeout_seconds:g} s")
        if process.returncode != good_exit_code:
            lines = errors.read().strip().splitlines()
            said = [line for line in lines if "Error" in line or "Exception" in line] or lines or [""]
            raise UnfinishedError(f"exit code {process.returncode}: {said[-1][:160]}")
        return output.read(), seconds, usage.ru_maxrss * MAXRSS_UNIT_BYTES


def measure_tieout(binary: Path, workload: Workload, limit_bytes: int, timeout_seconds: float) -> Measurement:
    command = [str(binary), "diff", str(workload.source), str(workload.target)]
    command += ["--key", ",".join(workload.key), "--samples", str(SAMPLES), "--format", "json"]
    if limit_bytes:
        command += ["--memory-limit", f"{limit_bytes}B"]
    output, seconds, peak_bytes = run(command, 1, timeout_seconds)
    result = json.loads(output)

    def parts(key: str) -> list[str]:
        return [str(part) for part in json.loads(key)] if len(workload.key) > 1 else [key]

    answer = Answer(
        source_rows=result["source_rows"],
        target_rows=result["target_rows"],
        counts={kind: count for kind, count in result["counts"].items() if count},
        samples=[[*parts(found["key"]), found["kind"]] for found in result["differences"]],
    )
    return Measurement(seconds, peak_bytes, answer)


def measure_peer(name: str, plan: str, workload: Workload, limit_bytes: int, timeout_seconds: float) -> Measurement:
    command = [sys.executable, "-m", "bench.peers", name, plan, str(limit_bytes), *workload.arguments()]
    output, _, peak_bytes = run(command, 0, timeout_seconds)
    result = json.loads(output)
    return Measurement(result["seconds"], peak_bytes, result["answer"])
