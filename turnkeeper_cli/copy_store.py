"""`copy-store`: moving from one machine to PostgreSQL."""

import click


@click.command()
@click.argument("source", metavar="SQLITE_FILE")
@click.argument("target", metavar="POSTGRESQL_URL")
def copy_store(source: str, target: str) -> None:
    """Copy an SQLite store into an empty PostgreSQL database.

    Stop the session service first. All is copied or nothing is, and the file keeps its sessions.
    PGPASSWORD can give the password, which keeps it off the command line.
    """
    import asyncio

    from session_service.store.copying import copy

    counts = asyncio.run(copy(source, target))
    click.echo("Copied " + ", ".join(f"{name}: {count:,}" for name, count in counts.items()) + ".")
