"""The guards of `make test-releases`, and the files that each release left for later versions to open."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.release.__main__ import passes
from tests.release.releases import RELEASES, REPOSITORY, MissingCommitError, unpack

# `tests/survival/test_fixtures.py` and the Flink job's `SavepointTest` open whatever they find in these folders.
DATA_FOLDERS = "integration/tests/survival/fixtures"
SAVEPOINTS = "flink-job/tests/savepoints"


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
@pytest.mark.parametrize("pattern", [DATA_FOLDERS + "/{}.tar.xz", SAVEPOINTS + "/{}-flink-*/*"])
def test_a_releases_data_folder_and_savepoints_are_kept_as_it_wrote_them(release, pattern, tmp_path):
    def files_in(root):
        return {path.relative_to(root): path.read_bytes() for path in root.glob(pattern.format(release.version))}

    unpack(release, tmp_path)
    assert files_in(tmp_path)
    assert files_in(REPOSITORY) == files_in(tmp_path)


def test_a_clone_without_the_releases_commit_is_told_how_to_get_it(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path / "clone"], check=True)
    with pytest.raises(MissingCommitError, match="git fetch --unshallow"):
        unpack(RELEASES[0], tmp_path, repository=tmp_path / "clone")


def test_a_releases_tests_fail_if_they_import_this_checkouts_package(tmp_path, capfd):
    release, folder = replace(RELEASES[0], tests=("tests/test_first_use.py",)), tmp_path.resolve()
    arguments = ["-n", "0", "-k", "compares_two_files"]
    unpack(release, folder)
    assert passes(release, folder, arguments)

    package = "integration/python/src/tieout"
    shutil.rmtree(folder / package)
    (folder / package).symlink_to(REPOSITORY / package)
    assert not passes(release, folder, arguments)
    assert f"`tieout` was imported from {(REPOSITORY / package).resolve()}" in capfd.readouterr().out
