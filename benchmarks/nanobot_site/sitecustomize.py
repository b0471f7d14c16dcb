"""Loaded by nanobot's Python. nanobot has no setting for the Bot API's address."""

import os

from telegram.ext import ApplicationBuilder

_original = ApplicationBuilder.__init__


def _at_loopback(self):
    _original(self)
    url = os.environ["BENCHMARK_TELEGRAM_URL"]
    self.base_url(f"{url}/bot").base_file_url(f"{url}/file/bot")


ApplicationBuilder.__init__ = _at_loopback
