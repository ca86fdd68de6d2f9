"""`init` and `protos`: files that the package carries, written out for a project of the user's."""

from pathlib import Path

import click

from turnkeeper.errors import SetupError

FOLDER = click.Path(file_okay=False, readable=False, path_type=Path)

_HERE = Path(__file__).parent


@click.command()
@click.argument("folder", type=FOLDER, default=".", metavar="[DIR]")
def init(folder: Path) -> None:
    """Write a starter turnkeeper.toml and a file of tools."""
    starter = _HERE / "starter"
    files = {folder / name: starter / name for name in ("turnkeeper.toml", "my_tools.py")}
    for target in files:
        if target.exists() or target.is_symlink():
            raise SetupError(f"{target} exists already, so nothing was written")
    _copy(files)
    click.echo(
        "Next, in that folder: set ANTHROPIC_API_KEY and run `turnkeeper serve`. "
        "Then talk to it with `turnkeeper chat`."
    )


@click.command()
@click.argument("folder", type=FOLDER, metavar="DIR")
def protos(folder: Path) -> None:
    """Write the API's .proto files, to generate stubs from."""
    # A wheel carries them inside this package. A checkout has them beside it.
    root = _HERE / "protos" if (_HERE / "protos").is_dir() else _HERE.parent / "protos"
    _copy({folder / file.relative_to(root): file for file in sorted(root.glob("**/*.proto"))})


def _copy(files: dict[Path, Path]) -> None:
    for target, source in files.items():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
        except OSError as error:
            raise SetupError(f"cannot write {target}: {error.strerror}") from None
        click.echo(f"wrote {click.format_filename(target)}")
