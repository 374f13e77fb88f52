"""`make test-releases`: runs each release's own tests, unchanged, against the binary that `TIEOUT_BIN` names.

The tests, the harness and the `tieout` Python package all come from the release's commit. Only the third-party
libraries are those of this checkout. Arguments go to pytest, such as `-k gate`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.binary import tieout, tieout_binary
from tests.release.releases import RELEASES, MissingCommitError, Release, unpack

PLUGIN_FOLDER = Path(__file__).with_name("plugin")


def passes(release: Release, folder: Path, pytest_arguments: list[str]) -> bool:
    """Runs the tests of a release that has been unpacked into `folder`."""
    command = [sys.executable, "-m", "pytest", "-p", "release_imports", f"--release-folder={folder}", *release.tests]
    for test, reason in release.deselected.items():
        print(f"Not running {test}, because {reason}.", flush=True)
        command.append(f"--deselect={test}")
    integration = folder / "integration"
    # This replaces the inherited PYTHONPATH, through which a child process would import this checkout's code.
    python_path = os.pathsep.join(map(str, (integration, PLUGIN_FOLDER)))
    env = {**os.environ, "PYTHONPATH": python_path, "TIEOUT_BIN": str(tieout_binary())}
    return subprocess.run([*command, *pytest_arguments], cwd=integration, env=env).returncode == 0


def main() -> None:
    binary_version = tieout("--version", cwd=Path.cwd()).stdout.strip()
    failed = []
    for release in RELEASES:
        print(f"Running the tests of release {release.version} against {binary_version}.", flush=True)
        with tempfile.TemporaryDirectory(prefix=f"tieout-release-{release.version}-") as name:
            folder = Path(name).resolve()
            try:
                unpack(release, folder)
            except MissingCommitError as error:
                sys.exit(str(error))
            if not passes(release, folder, sys.argv[1:]):
                failed.append(release.version)
    if failed:
        sys.exit(f"The tests of these releases did not pass against {binary_version}: {', '.join(failed)}")


if __name__ == "__main__":
    main()
