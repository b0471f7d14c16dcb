"""Where a server's OAuth tokens are kept, and how a running gateway learns of a login. This needs no SDK."""

import hashlib
import shlex

from gateway.config import Config


class Login:
    def __init__(self, config: Config, server: str) -> None:
        self.folder = config.state_dir / "mcp" / hashlib.sha256(server.encode()).hexdigest()[:16]
        self.command = f"`baton mcp login {shlex.quote(server)}`"
        self._mark = self.folder / "logged-in"

    def made_at(self) -> int | None:
        """When the owner last logged in. None if they never have, or have logged out."""
        try:
            return self._mark.stat().st_mtime_ns
        except OSError:
            return None

    def record(self) -> None:
        self._mark.touch(mode=0o600)

    def remove(self) -> None:
        self._mark.unlink(missing_ok=True)
