"""Serves many checks, whose windows all close at the same moment, and times each from its close to its result.

A result is timed at the client, and comes after both sides' rows and the verdict are synced. Settings are the defaults.
"""

from bench.service import shared
from bench.service.fleet import Fleet, Results
from bench.service.options import command_line
from bench.service.usage import peak_bytes
from bench.sizes import MIB
from harness.waiting import seconds
from harness.workspace import workspace


def main(arguments: list[str]) -> None:
    parser = command_line(
        "checks",
        __doc__,
        checks=(200, "checks"),
        rows=(10_000, "orders a side in a window"),
        window=(60, "seconds"),
        deadline=(30, "seconds"),
        windows=(2, "measured, of each check"),
    )
    shared.add_option(parser, "keep the ledger in PostgreSQL")
    options = parser.parse_args(arguments)
    with workspace("bench") as folder, shared.service_in(folder, options.shared) as service:
        fleet = Fleet(service, options.checks, options.rows, seconds(options.window), seconds(options.deadline))
        fleet.configure()
        fleet.serve()
        results = fleet.run(options.windows)
        print(f"\n{options.checks} checks on {options.window} s windows of {options.rows:,} orders a side", end="")
        print(f", deadline {options.deadline} s; from close to result\n{Results.HEADING}\n{results}")
        print(f"The service's peak memory was {peak_bytes(service.pid) // MIB} MiB.")
        if options.shared:
            print(f"Its ledger was in PostgreSQL, and its files in {shared.STORAGES[options.shared]}.")
