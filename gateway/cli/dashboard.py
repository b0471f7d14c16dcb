from typing import Annotated
from urllib.parse import urlsplit

import typer
from starlette.datastructures import Headers

from gateway.cli.shared import ConfigOption, config_of, fail
from gateway.config import Config
from gateway.server.web import auth
from gateway.server.web.guard import is_public
from gateway.store.locks import gateway_is_running


def dashboard(
    url: Annotated[str | None, typer.Option(help="Where your browser reaches the gateway. Default: web.host.")] = None,
    token: Annotated[bool, typer.Option("--token", help="Print the owner's web token instead.")] = False,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    if not config.web.enabled:
        fail(f"The dashboard is off. Set web.enabled to true in {config.path}.")
    try:
        secret = auth.token_of(config)
    except OSError as error:
        fail(f"Can't keep a web token in {config.state_dir}: {error.strerror}.")
    if token:
        return typer.echo(secret)
    typer.echo(_link(config, url or _own_url(config), secret))
    hint = "" if gateway_is_running(config.state_dir) else " No gateway is running: start one with `baton run`."
    typer.echo(f"The link works for {auth.LIFETIMES['link'] // 60} minutes.{hint}", err=True)


def _own_url(config: Config) -> str:
    if config.web.port == 0:
        fail("web.port is 0, so the port changes with each start. Give the address in the gateway's log as --url.")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.web.host, config.web.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{config.web.port}"


def _link(config: Config, url: str, token: str) -> str:
    try:
        address = urlsplit(url)
        is_address = address.scheme in ("http", "https") and address.netloc.isascii() and address.port != 0
    except ValueError:
        is_address = False
    if not is_address or not address.hostname:
        fail(f"--url: {url} is not an address. Write one like http://nas.local:8787.")
    if is_public(config.web.public_url, Headers({"host": address.netloc})):
        fail(f"{address.netloc} is the host of web.publicUrl, which is served only the hooks. Give another with --url.")
    return f"{address.scheme}://{address.netloc}/login?pass={auth.make_pass(token, 'link', address.hostname)}"
