"""Runs `tieout diff` once, alone or on new workers, and takes what each process used from the kernel."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from bench.measure import MAXRSS_UNIT_BYTES
from bench.workload import SAMPLES, Answer, Workload
from harness.binary import tieout_binary
from harness.process import STOP_TIMEOUT_SECONDS
from harness.workers import compared_by, flags, running

BLOCK_BYTES = 512


@dataclass(frozen=True)
class Usage:
    """Of a process's whole life. `seconds` is processor time: user and system."""

    seconds: float
    peak_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class SharedRun:
    coordinator: Usage
    workers: list[Usage]
    shuffled_bytes: int

    @property
    def worker_seconds(self) -> float:
        return sum(worker.seconds for worker in self.workers)

    @property
    def seconds(self) -> float:
        return self.coordinator.seconds + self.worker_seconds

    @property
    def skew(self) -> float:
        """The busiest worker's multiple of an even share."""
        return max(worker.seconds for worker in self.workers) * len(self.workers) / self.worker_seconds


def reap(pid: int, timeout_seconds: float) -> tuple[int, Usage]:
    """Waits for a child, and gives its exit code too. It is killed if it takes too long, or the wait is interrupted."""
    watchdog = threading.Timer(timeout_seconds, os.kill, (pid, signal.SIGKILL))
    watchdog.start()
    try:
        _, status, used = os.wait4(pid, 0)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        watchdog.cancel()
    usage = Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * MAXRSS_UNIT_BYTES, used.ru_oublock * BLOCK_BYTES)
    return os.waitstatus_to_exitcode(status), usage


def diff(workload: Workload, options: list[str], workers: int, timeout_seconds: float) -> Usage:
    """Exits unless the answer is the generator's, and came from this many workers."""
    command = [str(tieout_binary()), "diff", str(workload.source), str(workload.target), *options]
    command += ["--key", ",".join(workload.key), "--samples", str(SAMPLES), "--format", "json"]
    env = {name: value for name, value in os.environ.items() if name != "TIEOUT_WORKERS"}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, env=env)
        process.returncode, usage = reap(process.pid, timeout_seconds)
        output.seek(0)
        printed = output.read()
    if process.returncode != 1:
        sys.exit(f"tieout diff did not finish: exit code {process.returncode}\n{printed}")
    result = json.loads(printed)
    answer = Answer(
        source_rows=result["source_rows"],
        target_rows=result["target_rows"],
        counts={kind: count for kind, count in result["counts"].items() if count},
        samples=[[found["key"], found["kind"]] for found in result["differences"]],
    )
    if answer != (truth := json.loads(workload.truth.read_text())):
        sys.exit(f"tieout diff gave a wrong answer:\n{answer}\nThe generator's is:\n{truth}")
    if compared_by(result["notes"]) != workers:
        sys.exit(f"{workers} workers should have compared, but the notes are {result['notes']}")
    return usage


def run_locally(workload: Workload, limit_bytes: int, timeout_seconds: float) -> Usage:
    return diff(workload, ["--memory-limit", f"{limit_bytes}B"], 0, timeout_seconds)


def run_on_workers(workload: Workload, count: int, above: int, limit_bytes: int, timeout_seconds: float) -> SharedRun:
    """The workers divide `limit_bytes` among them."""
    limit = ["--memory-limit", f"{limit_bytes // count}B"]
    with tempfile.TemporaryDirectory(prefix="tieout-bench-") as folder, running(count, Path(folder), *limit) as workers:
        coordinator = diff(workload, [*limit, *flags(workers, above)], count, timeout_seconds)
        for worker in workers:
            os.kill(worker.process.pid, signal.SIGTERM)
        used = [reap(worker.process.pid, STOP_TIMEOUT_SECONDS)[1] for worker in workers]
        shuffled_bytes = sum(task["bytes"] for worker in workers for task in worker.logged("matched"))
    return SharedRun(coordinator, used, shuffled_bytes)
