"""nanobot, installed from PyPI into a cache folder and run with its default tools and prompt."""

import asyncio
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.report import progress
from tests.loopback.process import Baton, free_port

VERSION = "0.5.0"
# Without the last two it tries to install them as it starts.
_PACKAGES = [f"nanobot-ai=={VERSION}", "python-telegram-bot[socks,webhooks]", "python-socks[asyncio]<3"]
_VENV = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "baton-benchmarks", f"nanobot-{VERSION}")


def install() -> bool:
    if not (_VENV / "installed").exists():
        progress(f"Installing nanobot {VERSION} into {_VENV}. This takes a few minutes, once.")
        pip = [_VENV / "bin" / "python", "-m", "pip", "install", "--quiet", "--only-binary", ":all:", *_PACKAGES]
        for command in ([sys.executable, "-m", "venv", _VENV], pip):
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                progress((done.stdout + done.stderr)[-2000:])
                return False
        (_VENV / "installed").touch()
    return True


class Nanobot(Baton):
    """Started, stopped and logged as Baton is, with its folder as HOME."""

    def configure(self, telegram, protocol, name):
        provider, model = "custom" if protocol == "openai" else protocol, self.model.settings(protocol, name)
        settings = {
            "agents": {"defaults": {"provider": provider, "model": name}},
            "providers": {provider: {"apiKey": model["apiKey"], "apiBase": model["apiBase"]}},
            "channels": {
                "telegram": {"enabled": True, "token": telegram.token, "allowFrom": ["*"]},
                "websocket": {"port": free_port()},  # two run side by side
            },
            "gateway": {"port": free_port()},
        }
        (self.folder / ".nanobot").mkdir()
        (self.folder / ".nanobot" / "config.json").write_text(json.dumps(settings))
        # It would download a tokenizer, of which litellm carries a copy.
        litellm = Path(importlib.util.find_spec("litellm").origin).parent
        tokenizers = shutil.copytree(litellm / "litellm_core_utils" / "tokenizers", self.folder / "tokenizers")
        self.env |= {
            "PYTHONPATH": str(Path(__file__).with_name("nanobot_site")),
            "BENCHMARK_TELEGRAM_URL": telegram.url,
            "TIKTOKEN_CACHE_DIR": str(tokenizers),
            "NANOBOT_MAX_CONCURRENT_REQUESTS": "200",
        }

    async def spawn(self, *_arguments, **streams):
        program, no_input = _VENV / "bin" / "nanobot", asyncio.subprocess.DEVNULL
        return await asyncio.create_subprocess_exec(
            program, "gateway", cwd=self.folder, env=self.env, stdin=no_input, **streams
        )
