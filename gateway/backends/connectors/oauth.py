"""Logs in to an MCP server with the SDK's OAuth client, which also stores and refreshes the tokens."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp.client import oauth

from channels.http import mcp_client
from gateway.backends.connectors.logins import Login
from gateway.config import McpServer
from gateway.util.secrets import Redactor

LOGIN_SECONDS = 300


class _Store(oauth.FileOAuthStore):
    """The SDK's store, in a file that only Baton's user can read. Each token that passes is redacted from then on."""

    def __init__(self, folder: Path, redact: Redactor) -> None:
        super().__init__(folder, encryption_key=None)
        self._redact = redact
        self._latest: str | None = None

    async def get(self, key: oauth.StoreKey) -> str | None:
        value = await super().get(key)
        self._note(key, value)
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._note(key, value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _note(self, key: oauth.StoreKey, value: str | None) -> None:
        if key.kind == "tokens" and value and value != self._latest:
            self._latest = value
            if tokens := oauth.StoredTokens.model_validate_json(value).tokens:
                secrets = (tokens.access_token, tokens.refresh_token, tokens.client and tokens.client.client_secret)
                self._redact.add(each for each in secrets if isinstance(each, str))


class _Steps(oauth.OAuthSteps):
    """Keeps the address to open. The SDK hands over only a loopback link to it, which is no use on another machine."""

    address = ""

    async def start_authorization(self, *arguments: Any, **params: str | None) -> oauth.PendingAuthorization:
        pending = await super().start_authorization(*arguments, **params)
        self.address = pending.url
        return pending


class Authorizer:
    """One server's OAuth client."""

    def __init__(self, login: Login, settings: McpServer, redact: Redactor) -> None:
        self._login, self._settings = login, settings
        self._store, self._steps = _Store(login.folder, redact), _Steps()

    async def stored(self) -> oauth.UserAuth:
        """What adds the stored token to requests. Where a person would have to act, it raises."""
        tokens = await self._auth(None).get_tokens()
        return self._auth(tokens.authorization_server.issuer if tokens else None)

    async def log_in(self, show: Callable[[str], None]) -> None:
        """Show the address to open, and wait for its redirect on loopback."""

        async def open_url(_loopback_link: str) -> None:
            show(self._steps.address)

        found = await self._auth(None).discover() if self._settings.oauth.client_id else None
        auth = self._auth(found.authorization_server.issuer if found else None)
        await oauth.authorize_in_browser(auth, open_url=open_url, timeout=LOGIN_SECONDS)
        await asyncio.to_thread(self._login.record)

    async def log_out(self) -> bool:
        """Delete the tokens, and return whether their issuer has revoked them too."""
        was_revoked = await (await self.stored()).delete_tokens()
        await asyncio.to_thread(self._login.remove)
        return was_revoked

    def _auth(self, issuer: str | None) -> oauth.UserAuth:
        own, url, client = self._settings.oauth, self._settings.url or "", None
        if own.client_id and issuer:
            client = oauth.RegisteredClient(issuer=issuer, client_id=own.client_id, client_secret=own.client_secret)
        # A client that was registered by hand has one fixed address for its redirects.
        path = "callback" if client else "{issuer_hash}/callback"
        settings = oauth.ServerSettings(
            client=client,
            scopes=" ".join(own.scopes).split() or None,
            redirect_uri=f"http://{'localhost' if client else '127.0.0.1'}:{own.callback_port}/{path}",
            allow_fixed_redirect_uri=bool(client),
        )
        app = oauth.OAuthApp(
            "Baton",
            store=self._store,
            server_settings={url: settings},
            steps=self._steps,
            http_client_factory=mcp_client,
        )
        return app.auth(url, user_id="owner")
