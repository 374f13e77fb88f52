"""The PostgreSQL benchmark, on a few rows. Nothing here is timed."""

import os
import subprocess
import sys
from pathlib import Path


def test_tieout_and_its_peer_give_the_generators_answer(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "bench.postgres", "--rows", "1000", "--repeats", "1"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "Every answer agrees with the generator's: 5 keys differ." in done.stdout
