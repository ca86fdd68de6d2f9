"""The flags that the services share, and what is made of them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from turnkeeper.errors import SetupError

if TYPE_CHECKING:
    from turnkeeper.security import Security

Function = TypeVar("Function", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def variable_of(name: str) -> str:
    return "TURNKEEPER_" + name.removeprefix("--").replace("-", "_").upper()


def flag(name: str, help: str, **settings: Any) -> Callable[[Function], Function]:
    """An option that its TURNKEEPER_* variable can give too."""
    return click.option(
        name, envvar=variable_of(name), show_envvar=True, show_default=True, help=help, **settings
    )


def shared_flags(command: Function) -> Function:
    options: list[Callable[[Function], Function]] = [
        flag("--config", "Settings; turnkeeper.toml if there is one.", type=FILE),
        flag("--secret-file", "The services' secret, or set TURNKEEPER_SECRET.", type=FILE),
        flag("--tls-cert", "This service's certificate chain. Turns TLS on.", type=FILE),
        flag("--tls-key", "The certificate's private key.", type=FILE),
        flag("--tls-ca", "The authority that signed the other services' certificates.", type=FILE),
        flag("--tls-client-ca", "Demand of callers a certificate from this authority.", type=FILE),
        flag("--tls-server-name", "The name in the other services' certificates.", metavar="NAME"),
        flag(
            "--log-level",
            "The least severe lines to log.",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
        ),
        flag(
            "--log-format",
            "The form of log lines.",
            type=click.Choice(["text", "json"], case_sensitive=False),
            default="text",
        ),
        flag(
            "--log-unredacted",
            "Log the texts of exceptions and libraries, which may quote messages and keys.",
            is_flag=True,
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def read_security(flags: dict[str, Any]) -> "Security":
    from turnkeeper.security import Security, Tls, parse_secrets, parse_tokens

    tokens = _entries("tokens", flags, parse_tokens) if "tokens_file" in flags else {}
    secret, *others = _entries("secret", flags, parse_secrets) or [""]
    if tokens.keys() & {secret, *others}:
        raise SetupError("the secret opens every namespace, so it must differ from every token")
    tls = Tls(**{name[4:]: value for name, value in flags.items() if name.startswith("tls_")})
    return Security(tokens, secret, None if tls == Tls() else tls, tuple(others))


def _entries(name: str, flags: dict[str, Any], parse: Callable[[str], Any]) -> Any:
    # Taken out of the environment, which the commands that tools run would inherit.
    text = os.environ.pop(variable_of(name), "")
    if path := flags[f"{name}_file"]:
        if text:
            raise SetupError(f"give {variable_of(name)} or --{name}-file, not both")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise SetupError(f"{path} is not UTF-8: save it as UTF-8") from None
    entries = parse(text)
    # Carrying on would leave open a service that was meant to be guarded.
    if not entries and (path or text):
        raise SetupError(f"{path or variable_of(name)} holds no {name}")
    return entries
