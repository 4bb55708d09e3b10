"""`reserver run`: the controller."""

from __future__ import annotations

import asyncio
import signal
from typing import Any

import click

from reserver.cli.options import cluster_options, complete, option, read_settings, settings_options
from reserver.control.controller import Controller
from reserver.kube.client import Client
from reserver.model.settings import Settings
from reserver.model.text import printable, quote
from reserver.report import logs


def _address(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[str, int]:
    host, colon, port = text.strip().rpartition(":")
    if not colon or not (port.isascii() and port.isdecimal()) or len(port) > 5 or int(port) > 65535:
        raise click.BadParameter(f"{quote(text)} is not of the form HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


@click.command()
@cluster_options
@option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    show_default=True,
    callback=_address,
    help="Where to serve /metrics, /healthz and /readyz.",
)
@settings_options(name for name in Settings.model_fields if name != "namespace")
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="The least important messages to log.",
)
@option(
    "--log-format",
    type=click.Choice(["json", "text"], case_sensitive=False),
    default="json",
    show_default=True,
    help="The form of each log line.",
)
def run(
    kubeconfig: str | None, context: str | None, listen: tuple[str, int], log_level: str, log_format: str, **flags: Any
) -> None:
    """Run the controller."""
    settings = read_settings(**flags)
    logs.configure(log_level, as_json=log_format == "json")
    if not complete(_run(kubeconfig, context, listen, settings)):
        raise SystemExit(1)


async def _run(kubeconfig: str | None, context: str | None, listen: tuple[str, int], settings: Settings) -> bool:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with await Client.connect(kubeconfig, context) as client:
        await client.version()
        try:
            return await Controller(client, settings).run(*listen, stop)
        except OSError as error:
            raise click.ClickException(printable(f"cannot listen on {listen[0]}:{listen[1]}: {error}")) from None
