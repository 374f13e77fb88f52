"""Running `tieout worker` processes, on loopback."""

import json
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from harness.binary import tieout_binary
from harness.ports import HeldPort
from harness.process import Process
from harness.waiting import BOUND_SECONDS

READY = r"^tieout worker is ready: (grpc(?:\+tls)?://127\.0\.0\.1:\d+)$"
# Far shorter than a task, so that a test can act in the middle of one.
LOG_POLL_SECONDS = 0.002


class Worker:
    """Keeps its log and its spill in `folder`. Leaving a `with` block stops it.

    Its port is held until then, so a call to a worker that was killed reaches nobody else.
    """

    def __init__(
        self, folder: Path, *options: object, env: dict[str, str] | None = None, binary: Path | None = None
    ) -> None:
        self.folder = folder
        self._command = [binary or tieout_binary(), "worker", "--log-format", "json", "--spill", "spill", *options]
        self._env = {"RUST_LOG": "info", **(env or {})}

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            held = HeldPort()
            stack.callback(held.release)
            self.port = held.number
            command = [*self._command, "--listen", f"127.0.0.1:{self.port}"]
            self.process = Process(f"worker-{self.port}", command, self.folder, self._env)
            stack.callback(self.process.stop)
            self.address = self.process.wait_for_line(READY)[1].removeprefix("grpc://")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kill(self) -> None:
        self.process.stop(signal.SIGKILL)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its port stays open, but nothing answers."""
        self.process.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send(signal.SIGCONT)

    def logged(self, message: str) -> list[dict[str, Any]]:
        """The fields of each whole line with this message: a task's is `reading`, `saving` or `matched`."""
        lines = [json.loads(line) for line in self.process.log().split("\n")[:-1] if line.startswith("{")]
        return [fields for line in lines if (fields := line.get("fields", line)).get("message") == message]

    def wait_until_it_logs(self, message: str, is_too_late: Callable[[], bool] = bool) -> None:
        give_up = time.monotonic() + BOUND_SECONDS
        while True:
            has_ended = is_too_late() or time.monotonic() > give_up
            if self.logged(message):
                return
            if has_ended:
                raise TimeoutError(f"{self.address} never logged {message!r}:\n{self.process.log()}")
            time.sleep(LOG_POLL_SECONDS)


@contextmanager
def running(count: int, folder: Path, *options: object, env: dict[str, str] | None = None) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Worker(folder, *options, env=env)) for _ in range(count)]


def flags(workers: Sequence[Worker], above: int | None = 0) -> list[str]:
    """For `diff`, `check` or `serve`. With None, `--workers-above` keeps its default."""
    threshold = [] if above is None else ["--workers-above", str(above)]
    return ["--workers", ",".join(worker.address for worker in workers), *threshold]


def compared_by(notes: Sequence[str]) -> int:
    """How many workers a result's notes name, or 0."""
    return sum(int(match[1]) for note in notes if (match := re.fullmatch(r"compared by (\d+) workers?", note)))
