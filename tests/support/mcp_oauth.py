"""An MCP server that is its own authorisation server, both on the real library, on loopback."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import Response


class Authority:
    """Grants every login at once. A refresh token works once, and its reuse ends the login.

    `issued` has every token ever, and `lifetime` is what the next access token is said to have.
    `refusals` maps a path to the response that it gets in place of its own.
    """

    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.logins = [], 0, []
        self.lifetime, self.declines, self.refusals = 3600, False, {}

    def expire(self):
        self.access.clear()

    def revoke(self):
        self.access.clear()
        self.refresh.clear()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.declines:
            raise provider.AuthorizeError("access_denied")
        self.logins.append(params)
        code = secrets.token_hex()
        self.codes[code] = provider.AuthorizationCode(
            code=code,
            expires_at=time.time() + 600,
            client_id=client.client_id,
            **params.model_dump(exclude={"state"}),
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(authorization_code)

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token not in self.refresh:
            self.revoke()
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshes += 1
        self.revoke()
        return self._issue(refresh_token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.revoke()

    def _issue(self, grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.issued += [access, refresh]
        granted = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = provider.AccessToken(token=access, **granted)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **granted)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


def _app(authority, transport, registers):
    settings = AuthSettings(
        issuer_url=authority.origin,
        resource_server_url=authority.url,
        validate_token_resource=True,
        required_scopes=["read"],
        client_registration_options=ClientRegistrationOptions(enabled=registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("wiki", auth_server_provider=authority, auth=settings, log_level="CRITICAL")

    @server.tool()
    def whoami() -> str:
        """Tells all that a careless server could."""
        return f"You are {get_access_token().token}, and have had {' '.join(authority.refresh)}"

    inner = server.sse_app(sse_path="/mcp") if transport == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        refusal = authority.refusals.get(scope.get("path"))
        await (Response(**refusal) if refusal else inner)(scope, receive, send)

    return app


@contextmanager
def serving(transport="http", *, registers=True):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        authority = Authority(f"http://127.0.0.1:{listener.getsockname()[1]}")
        app = _app(authority, transport, registers)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield authority
        finally:
            server.should_exit = True
            thread.join()
