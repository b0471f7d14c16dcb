"""A server built on the MCP SDK, with instructions, resources and prompts, and the SDK's own OAuth server."""

import asyncio
import secrets
import socket
import time
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

INSTRUCTIONS = "Look a page up before you quote it."


class Accounts:
    """Approves each login at once. A refresh token works once."""

    def __init__(self, may_register=True):
        self.may_register = may_register
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = []
        self.declines = False
        self.resource = None

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(20)
        asked = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=time.time() + 60, client_id=client.client_id, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, authorization_code):
        self.resource = authorization_code.resource
        return await self.exchange_refresh_token(client, None, authorization_code.scopes)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        access, refresh = secrets.token_hex(20), secrets.token_hex(20)
        self.access[access] = AccessToken(
            token=access, client_id=client.client_id, scopes=scopes, resource=self.resource
        )
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


def wiki(accounts=None, **options):
    sdk = MCPServer("wiki", instructions=INSTRUCTIONS, log_level="ERROR", auth_server_provider=accounts, **options)

    @sdk.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @sdk.tool()
    def whoami() -> str:
        return f"You are {get_access_token().token}, and have had {' '.join(accounts.issued)}"

    @sdk.resource("wiki://home", description="The first page")
    def home() -> str:
        return "Welcome to the wiki."

    @sdk.resource("wiki://pages/{name}")
    def page(name: str) -> str:
        return f"All about {name}."

    @sdk.prompt(name="review-page", description="Review a page")
    def review(page: str, focus: str = "style") -> str:
        return f"Review <{page}> for <{focus}>."

    return sdk


@asynccontextmanager
async def serving(transport="http", accounts=None, path="/mcp", port=0):
    """Serve the wiki on loopback, and yield its address."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        auth = accounts and AuthSettings(
            issuer_url=origin,
            resource_server_url=origin + path,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=accounts.may_register),
            revocation_options=RevocationOptions(enabled=True),
        )
        sdk = wiki(accounts, auth=auth)
        app = sdk.sse_app(sse_path=path) if transport == "sse" else sdk.streamable_http_app(streamable_http_path=path)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0))
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield origin + path
        finally:
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            server.should_exit = True
            await task
