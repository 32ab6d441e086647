"""The FastAPI application: the gateway, the agent API and the console's files, behind `Guard`."""

from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from hotseat.core.errors import NotFoundError
from hotseat.server import api, errors, gateway
from hotseat.server.api.monitoring import read_metrics
from hotseat.server.auth import Guard, Keys
from hotseat.server.service import Service, ServiceDep

_CONSOLE_FOLDER = Path(__file__).with_name("console")
# On Windows, `mimetypes` can give a type that a browser refuses for a module.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "connect", "img")),
    *(f"{kind} 'none'" for kind in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # so that no string can be parsed as HTML
)
_CONSOLE_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}

CONSOLE_FILES = {"/": _CONSOLE_FOLDER / "index.html"} | {
    f"/console/{file.relative_to(_CONSOLE_FOLDER).as_posix()}": file
    for file in _CONSOLE_FOLDER.rglob("*")
    if file.suffix in _MEDIA_TYPES.keys() - {".html"}
}
# The gateway's prefix, and the paths that an OpenAI client uses if its base URL lacks /v1.
_GATEWAY_PREFIXES = ("/v1/", "/chat/", "/embeddings", "/models", "/responses")


def create_app(service: Service, keys: Keys) -> FastAPI:
    """Build the ASGI application for one server."""
    app = FastAPI(
        title="Hotseat",
        version=version("hotseat"),
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=errors.AsciiJson,
        # FastAPI's logs may quote a request, and the console's polling would bury the runs' traces.
        telemetry={
            "logs": False,
            "operation_spans": False,
            "exclude": lambda scope: scope.get("method") != "POST",
        },
    )
    app.state.service = service
    unless_draining = [Depends(_check_open)]
    app.get("/health", dependencies=unless_draining)(health)
    app.head("/health", dependencies=unless_draining, include_in_schema=False)(health)
    app.include_router(gateway.router, dependencies=unless_draining)
    app.include_router(api.router)
    app.include_router(console_router)
    app.get("/metrics", include_in_schema=False)(read_metrics)
    app.router.default = _no_route
    for kind in errors.EXPECTED:
        app.add_exception_handler(kind, _handle_error)
    app.add_middleware(
        Guard, keys, service.config.server, {"/health", *CONSOLE_FILES}, _error_response
    )
    return app


async def health() -> dict[str, str]:
    """Report that the server is up. It needs no key, and answers 503 while the server drains."""
    return {"status": "ok"}


async def _check_open(service: ServiceDep) -> None:
    service.runs.check_open()


async def _no_route(scope: Scope, _: Receive, __: Send) -> None:
    """Answer 404, with advice if the path suggests a misconfigured client."""
    path, advice = scope["path"], "see /openapi.json"
    if path.startswith(("/v1/responses/", "/v1/conversations")):
        advice = "it is not supported. A response can be created, counted, fetched and deleted"
    elif path.startswith(_GATEWAY_PREFIXES) and path.split("/").count("v1") != 1:
        advice = "an OpenAI client's base URL ends in /v1, and an Anthropic client's does not"
    raise NotFoundError(f"no route {path[:200]}: {advice}")


def _error_response(request: Request, error: Exception) -> Response:
    """The response for an error, in the format of the API that the path belongs to."""
    is_gateway = request.scope["path"].startswith(_GATEWAY_PREFIXES)
    return errors.error_response(
        request, error, gateway.format_error if is_gateway else errors.format_error
    )


async def _handle_error(request: Request, error: Exception) -> Response:
    return _error_response(request, error)


async def _serve_console_file(request: Request) -> Response:
    file = CONSOLE_FILES[request.scope["path"]]
    return FileResponse(file, headers=_CONSOLE_HEADERS, media_type=_MEDIA_TYPES[file.suffix])


console_router = APIRouter(include_in_schema=False)
for path in CONSOLE_FILES:
    console_router.add_api_route(path, _serve_console_file, methods=["GET", "HEAD"])
