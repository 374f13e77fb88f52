"""What the SQL test servers share: a folder, a port, accounts, and a life of one `with` block."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from harness.certificates import Certificates
from harness.ports import HeldPort
from harness.process import Process
from harness.waiting import until

DATABASE = "shop"
# Both accounts may only select. The second is refused without TLS.
READER, TLS_READER = "reader", "tls_reader"
# The mark reads the same in the password and in its percent-encoding, so one search finds either.
PASSWORD_MARK = "Zq7hunter"
PASSWORD = f"{PASSWORD_MARK}@/:#9"
SET_UP_TIMEOUT_SECONDS = 240
Rows = list[tuple[Any, ...]]


def url(scheme: str, port: int, user: str = READER, password: str = PASSWORD, host: str = "127.0.0.1") -> str:
    return f"{scheme}://{user}:{quote(password, safe='')}@{host}:{port}/{DATABASE}"


def program(name: str, package: str, *folders: Path) -> Path:
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if not found:
        raise RuntimeError(f"{name} is not on PATH. On Debian, install {package}.")
    return Path(found)


class SqlServer(ABC):
    """Its defaults are unkind on purpose: a zone other than UTC, and no snapshot unless a client asks for one."""

    scheme: str
    quote_mark: str
    stop_signal: signal.Signals
    # SQL that counts what the server is executing for the reader.
    count_of_running_queries: str
    # Connection failures that mean that the server is still starting.
    not_ready: type[Exception]

    def __init__(self, *options: str) -> None:
        """The options come last in the command that serves, so they override its own."""
        self._options = options

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"tieout-{self.scheme}-")))
            self.certificates = Certificates(self.folder)
            held = HeldPort()
            stack.callback(held.release)
            self.port = held.number
            set_up, serve = self._commands()
            launcher = self._give_folder_away()
            done = subprocess.run(
                [*launcher, *map(str, set_up)],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=SET_UP_TIMEOUT_SECONDS,
            )
            if done.returncode:
                raise RuntimeError(f"{set_up[0]} failed:\n{done.stdout}{done.stderr}")
            self._serve = [*launcher, *serve, *self._options]
            self._process = Process(self.scheme, self._serve, self.folder)
            stack.callback(lambda: self._process.stop(self.stop_signal))
            until(f"the {self.scheme} server to start", self._answers)
            self._create_accounts()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """It starts again, on the same port, when the block ends."""
        self._process.stop(self.stop_signal)
        try:
            yield
        finally:
            self._process = Process(self.scheme, self._serve, self.folder)
            until(f"the {self.scheme} server to start again", self._answers)

    def _give_folder_away(self) -> list[str]:
        """No server runs as root. Returns the start of a command that runs as the folder's owner."""
        if os.geteuid():
            return []
        nobody = pwd.getpwnam("nobody")
        for path in (self.folder, *self.folder.iterdir()):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        setpriv = str(program("setpriv", "util-linux"))
        return [setpriv, f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]

    def _answers(self) -> bool:
        self._process.require_running()
        try:
            self._ping()
        except self.not_ready:
            return False
        return True

    def log(self) -> str:
        return self._process.log()

    def quoted(self, name: str) -> str:
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    @abstractmethod
    def _commands(self) -> tuple[Sequence[object], Sequence[object]]:
        """The one that makes the data folder, and the one that serves it."""

    @abstractmethod
    def _ping(self) -> None: ...

    @abstractmethod
    def _create_accounts(self) -> None: ...

    @abstractmethod
    def create_account(self, user: str) -> None:
        """It logs in with `PASSWORD`, and may read nothing until a test grants it something."""

    @abstractmethod
    def execute(self, *statements: str) -> Rows:
        """Runs them as the administrator, in UTC, and returns the rows of the last."""

    @abstractmethod
    def insert(self, table: str, rows: Rows) -> None: ...

    @abstractmethod
    def waiting_queries(self) -> list[int]:
        """The sessions whose queries are at a barrier now."""

    @abstractmethod
    def end_waiting_sessions(self) -> None: ...

    @abstractmethod
    def rows_read(self, table: str) -> int:
        """The server's own count, which may lag until the session that read them has ended."""

    @abstractmethod
    def barrier(self) -> AbstractContextManager[str]:
        """Gives a SQL condition that is always true, but makes its query wait until the block ends."""
