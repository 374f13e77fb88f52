"""Runs `tieout diff` alone and on worker processes, to show what sharing a comparison out costs.

All the processes are on this machine, so the figures are processor time, user and system, which more machines would
divide. Each round has new workers, and a process's time is that of its whole life. Rounds are interleaved, and every
answer must be the generator's. The files are made on first use, or by `python -m bench.generate default ROWS SEED`.
"""

import argparse
import os
import platform
import sys
from statistics import median

from bench.sizes import MIB, size_in_bytes
from bench.workers.steps import SharedRun, Usage, run_locally, run_on_workers
from bench.workload import Workload
from harness.binary import tieout_binary
from harness.process import exit_on_sigterm

SKEW_GOAL, COORDINATOR_GOAL, COST_GOAL = 1.3, 0.05, 2
DEFAULT_WORKERS_ABOVE = 1_000_000
# More than a log or an answer takes.
SPILL_BYTES = 4 * MIB
# What the estimate is for.
ROWS, MACHINES, CORES, GIGABITS = 10**9, 16, 8, 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.workers", description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000, help="on each side (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=4, help="processes (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=2, help="timed rounds (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="of the generator (default: %(default)s)")
    parser.add_argument(
        "--memory-limit",
        type=size_in_bytes,
        default="10GiB",
        metavar="SIZE",
        help="of the local run, and of all the workers together (default: %(default)s)",
    )
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="for one run")
    options = parser.parse_args()
    if options.rows < 100 or min(options.workers, options.repeats) < 1:
        parser.error("--rows must be at least 100, and --workers and --repeats at least 1")
    return options


def race(workload: Workload, options: argparse.Namespace) -> tuple[list[Usage], list[SharedRun]]:
    # The coordinator pays for the rows that it reads before it gives up, as it does for a user.
    above = DEFAULT_WORKERS_ABOVE if options.rows >= 2 * DEFAULT_WORKERS_ABOVE else 0
    local: list[Usage] = []
    shared: list[SharedRun] = []
    for number in range(options.repeats):
        for is_local in (number % 2 == 0, number % 2 == 1):
            if is_local:
                local.append(run_locally(workload, options.memory_limit, options.timeout))
            else:
                shared.append(run_on_workers(workload, options.workers, above, options.memory_limit, options.timeout))
            label, seconds = ("local", local[-1].seconds) if is_local else ("on workers", shared[-1].seconds)
            print(f"  round {number + 1}, {label}: {seconds:.2f} s", file=sys.stderr)
    return local, shared


def report(local: list[Usage], shared: list[SharedRun], options: argparse.Namespace) -> None:
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    print(f"\n{options.rows:,} orders a side, {options.workers} workers, median of {options.repeats}")
    print(f"{'':14}{'processor s':>12}{'min–max s':>17}{'peak MiB':>10}{'written MiB':>13}")
    processes = {"local run": local, "coordinator": [run.coordinator for run in shared]}
    processes |= {f"worker {number + 1}": [run.workers[number] for run in shared] for number in range(options.workers)}
    for name, used in processes.items():
        times = [one.seconds for one in used]
        spread = f"{min(times):.2f}–{max(times):.2f}"
        peak, written = max(one.peak_bytes for one in used) / MIB, max(one.written_bytes for one in used) / MIB
        print(f"{name:14}{median(times):12.2f}{spread:>17}{peak:10.0f}{written:13.0f}")
    print("Every answer agrees with the generator's.")
    if spilled := [name for name, used in processes.items() if any(one.written_bytes > SPILL_BYTES for one in used)]:
        print(f"These spilled, which their times include, so raise --memory-limit: {', '.join(spilled)}.")

    skew = median(run.skew for run in shared)
    coordinator = median(run.coordinator.seconds / run.seconds for run in shared)
    cost = median(run.seconds for run in shared) / median(run.seconds for run in local)
    shuffled = median(run.shuffled_bytes for run in shared)
    print(f"The busiest worker takes {skew:.2f}× an even share (goal: at most {SKEW_GOAL}×).")
    print(f"The coordinator takes {coordinator:.1%} of the sum (goal: under {COORDINATOR_GOAL:.0%}).")
    print(f"The sum is {cost:.2f}× the local run's time (goal: at most {COST_GOAL}×).")
    print(f"{shuffled:,.0f} bytes were shuffled, or {shuffled / (2 * options.rows):.1f} for each row.")


def estimate(shared: list[SharedRun], options: argparse.Namespace) -> None:
    growth = ROWS / options.rows
    busiest = growth * median(run.skew for run in shared) / MACHINES
    computing = busiest * median(run.worker_seconds for run in shared) / CORES
    # A worker's own share of what it reads stays on its machine.
    received = busiest * median(run.shuffled_bytes for run in shared) * (MACHINES - 1) / MACHINES
    sending = received * 8 / (GIGABITS * 10**9)
    coordinating = growth * median(run.coordinator.seconds for run in shared)
    memory = busiest * median(sum(worker.peak_bytes for worker in run.workers) for run in shared)
    total = computing + sending + coordinating
    print(f"\nAn estimate, not a measurement, for {ROWS:,} rows a side on {MACHINES} machines: {total:.0f} s.")
    print(f"  {computing:6.1f} s  the busiest worker, if it keeps {CORES} cores like these busy")
    print(f"  {sending:6.1f} s  its {received / 10**9:.1f} GB from the others, at {GIGABITS} Gbit/s each way")
    print(f"  {coordinating:6.1f} s  the coordinator, on one core, if all of its time grows with the rows")
    print("It assumes that these do not overlap, that costs grow in step with the rows, that shares stay as even, that")
    print(f"the storage keeps up, and that each machine has {memory / 2**30:.0f} GiB for its worker, so none spills.")


def main() -> None:
    options = parse_options()
    tieout_binary()
    exit_on_sigterm()
    workload = Workload("default", options.rows, options.seed)
    workload.generate_once()
    local, shared = race(workload, options)
    report(local, shared, options)
    estimate(shared, options)


if __name__ == "__main__":
    main()
