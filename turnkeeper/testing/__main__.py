"""`python -m turnkeeper.testing`: the simulated model as a process."""

import pkgutil
import signal

import click

from turnkeeper.testing.model import SimulatedModel


@click.command()
@click.option("--listen", default="127.0.0.1:7453", show_default=True, metavar="HOST:PORT")
@click.option(
    "--script",
    default="turnkeeper.testing.demo:demo_script",
    show_default=True,
    metavar="MODULE:FUNCTION",
    help="Gives the answer to each request.",
)
@click.option("--context-window", type=click.IntRange(min=1), help="In tokens.")
@click.option("--thinks", is_flag=True, help="Open every reply with signed thinking.")
def main(listen: str, script: str, context_window: int | None, thinks: bool) -> None:
    """Serve a simulated Messages API, which takes any key."""
    try:
        answer = pkgutil.resolve_name(script)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.ClickException(f"cannot load the script {script!r}: {error}") from None
    model = SimulatedModel(
        answer,
        context_window=context_window,
        thinks=thinks,
        api_key=None,
        listen=listen,
        record=False,
    )
    # Blocked before the model's thread starts, so that only sigwait receives them.
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    try:
        model.start()
    except (OSError, ValueError, OverflowError) as error:
        raise click.ClickException(f"cannot listen on {listen}: {error}") from None
    click.echo(f"simulated model listening on {model.url.removeprefix('http://')}")
    signal.sigwait(endings)
    model.stop()


if __name__ == "__main__":
    main()
