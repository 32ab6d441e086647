"""The OAuth login of a remote MCP server, kept in the home folder and refreshed by the library."""

import hashlib
import ipaddress
import shlex
import shutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import httpx2
from mcp.client import oauth

from hotseat.core.errors import InputError, ToolError
from hotseat.core.home import Home
from hotseat.tools.mcp.definition import OAuthSettings, Target

_LOGIN_SECONDS = 600


class Login:
    """The tokens for one server's URL, which all processes with this home folder share.

    Only `create` involves a person. Requests use `auth`, which refreshes the tokens, and raises the
    library's `OAuthError` when it cannot.
    """

    def __init__(self, target: Target, settings: OAuthSettings) -> None:
        self._target = target
        self._settings = settings
        self._home = Home.find()
        self._folder = self._home.root / "oauth" / hashlib.sha256(target.url.encode()).hexdigest()
        self._store = oauth.FileOAuthStore(self._folder, encryption_key=None)
        self._issuer = settings.issuer
        self._access_token = ""
        self._unconfigured = self._auth(None)
        self.auth = self._auth(self._library_settings)

    @property
    def exists(self) -> bool:
        """Whether anyone has begun to log in. Until then, there is no store to consult."""
        return self._folder.exists()

    async def create(self, visit: Callable[[str], Awaitable[None]], scopes: Sequence[str]) -> None:
        """Log in, replacing the tokens only on success. `scopes` are added to the usual ones.

        `visit` is given a loopback URL that redirects to the login page. It is cancelled once the
        page has redirected back.
        """
        self._home.folder("oauth")
        wanted = {"error": "insufficient_scope", "scope": " ".join(scopes)}
        challenge = oauth.Challenge(server_url=self._target.url, params=wanted) if scopes else None
        try:
            if self._settings.client_id and not self._issuer:
                self._issuer = (await self._unconfigured.discover()).authorization_server.issuer
            await oauth.authorize_in_browser(
                self.auth, challenge, open_url=visit, timeout=_LOGIN_SECONDS
            )
        except oauth.OAuthError as error:
            raise ToolError(f"the login failed: {self.describe(error)}") from None

    async def delete(self) -> bool:
        """Delete the tokens, and return whether the authorisation server has revoked them too."""
        try:
            return await self.auth.delete_tokens()
        except oauth.OAuthError:  # the store is damaged
            return False
        finally:
            shutil.rmtree(self._folder)

    async def mask_tokens(self, request: httpx2.Request) -> None:
        """Have the target mask the tokens of a request that is about to be sent."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token and token != self._access_token:
            stored = await self._unconfigured.get_tokens()
            tokens = {token, stored.refresh_token} if stored and stored.refresh_token else {token}
            self._target.secrets.update(tokens)
            self._target.credentials.update(tokens)
            self._access_token = token

    def describe(self, error: oauth.OAuthError) -> str:
        """Say what went wrong and what to do, with no secret."""
        command = self._target.login_command
        match error:
            case oauth.AuthorizationRequiredError(reason="insufficient_scope", challenge=challenge):
                flags = (f"--scope={scope}" for scope in (challenge.scopes if challenge else ()))
                text = f"it needs more permissions: run `{command} {shlex.join(flags)}`"
            case oauth.AuthorizationRequiredError(reason="no_tokens"):
                text = self.advice
            case oauth.AuthorizationRequiredError():
                text = f"its login has expired or was revoked: run `{command}`"
            case oauth.PreRegistrationRequiredError():
                text = (
                    f"{error.issuer} lets no client register itself: register one there, and set "
                    "`clientId` and `callbackPort` under the server's `oauth`"
                )
            case oauth.OAuthError(reason="store_failed"):
                text = f"cannot use {self._folder}: mend or delete it, and run `{command}`"
            case oauth.OAuthError(reason="insecure_server_url"):
                text = "tokens are sent only over HTTPS, or to this machine: change `url`"
            case oauth.OAuthUnavailableError():
                text = f"{error}: try again later"
            case _:
                text = f"{error}: check the server's `url` and `oauth`, and run `{command}`"
        return self._target.redact(text)

    @property
    def advice(self) -> str:
        """What to do about a server that refuses a request with no token."""
        command = self._target.login_command
        return f"it needs a login: run `{command}`, or put a valid token in `headers`"

    def _auth(self, settings: oauth.ServerSettingsLookup | None) -> oauth.UserAuth:
        trusts_proxy = not is_loopback(self._target.url)
        app = oauth.OAuthApp(
            "Hotseat",
            store=self._store,
            server_settings=settings,
            http_client_factory=lambda: httpx2.AsyncClient(trust_env=trusts_proxy),
        )
        return app.auth(self._target.url, user_id="local")

    async def _library_settings(self, _: oauth.AuthContext) -> oauth.ServerSettings:
        """Our settings as the library's. A client is bound to the issuer that its login found."""
        own = self._settings
        redirect_uri = own.redirect_uri
        if not redirect_uri and (own.client_id or own.callback_port):
            redirect_uri = f"http://localhost:{own.callback_port}/callback"  # as other clients'
        try:
            settings = oauth.ServerSettings(
                issuer=own.issuer or None,
                resource=own.resource or None,
                scopes=own.scopes or None,
                redirect_uri=redirect_uri or None,
                allow_fixed_redirect_uri=True,
            )
        except ValueError as error:
            raise oauth.OAuthError(str(error)) from None
        if not (own.client_id and (issuer := self._issuer or await self._stored_issuer())):
            return settings
        client = oauth.RegisteredClient(
            issuer=issuer, client_id=own.client_id, client_secret=own.client_secret or None
        )
        return replace(settings, client=client)

    async def _stored_issuer(self) -> str | None:
        tokens = await self._unconfigured.get_tokens()
        return tokens.authorization_server.issuer if tokens else None


def login_of(target: Target) -> Login:
    """The login of a server that a user has named, or the reason that it can have none."""
    if not target.url:
        raise InputError("a server that is run by a `command` has no login: give it keys in `env`")
    if not target.oauth:
        raise InputError(
            "this server has an `Authorization` header, a password in its `url` or "
            '`"oauth": false`, so a login would not be used: remove that first'
        )
    return Login(target, target.oauth)


def is_loopback(url: str) -> bool:
    host = httpx2.URL(url).host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
