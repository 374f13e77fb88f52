"""The workers' benchmark, on a few rows. Nothing here is timed."""

import re

from tests.databases.test_bench import output


def test_the_benchmark_gives_each_figure_from_right_answers(tmp_path):
    printed = output(tmp_path, "bench.workers --rows 1000 --workers 2 --repeats 1")

    assert "Every answer agrees with the generator's." in printed
    assert re.findall(r"\(goal: (.+)\)", printed) == ["at most 1.3×", "under 5%", "at most 2×"], printed
    assert re.search(r"^[1-9][\d,]* bytes were shuffled", printed, re.MULTILINE), printed
    assert "1,000,000,000 rows a side on 16 machines" in printed
