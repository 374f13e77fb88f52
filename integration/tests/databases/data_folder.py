"""Searches a service's data folder for the marker, however the folder has encoded it."""

from tests.access.callers import listed_tables
from tests.access.marker import leaks, saved_files


def places_with_marker(service):
    """The places that hold the marker, each with what surrounds it. This stops the service.

    The ledger compresses its records, so they are read through the service's tables: `audit` has the body of each one.
    Parquet files are decoded, with their statistics. Every file is also searched as it lies on the disk.
    """
    tables = {f"the table {name}": service.rows(f"SELECT * FROM {name}") for name in listed_tables(service)}
    assert tables["the table audit"]
    service.stop()
    files = {f"the bytes of {path}": path.read_bytes() for path in service.data.rglob("*") if path.is_file()}
    return leaks(tables | files | saved_files(service))
