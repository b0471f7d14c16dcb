"""The entry point of the `baton` command. It makes imports cheaper before there are any."""

import os
import sys

from gateway.util import collector, lazy_dataclasses


def main() -> None:
    collector.defer()
    lazy_dataclasses.install()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # to find them, it reads every package's metadata
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx's command line, which imports rich
    from gateway.cli.app import app

    app()
