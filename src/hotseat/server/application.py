"""The routes, put together behind the guard."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response

from hotseat.server import api, gateway, pages, refusals
from hotseat.server.api.monitoring import read_metrics
from hotseat.server.guard import Guard
from hotseat.server.keys import Keys
from hotseat.server.service import Served, Service


def application(service: Service, keys: Keys) -> FastAPI:
    app = FastAPI(
        title="Hotseat",
        version=version("hotseat"),
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=refusals.AsciiJson,
        # Its logs may quote a request, and the console's polling would bury the runs' traces.
        telemetry={
            "logs": False,
            "operation_spans": False,
            "exclude": lambda scope: scope.get("method") != "POST",
        },
    )
    app.state.service = service
    open_only = [Depends(_check_open)]
    app.get("/health", dependencies=open_only)(health)
    app.head("/health", dependencies=open_only, include_in_schema=False)(health)
    app.include_router(gateway.router, dependencies=open_only)
    app.include_router(api.router)
    app.include_router(pages.router)
    app.get("/metrics", include_in_schema=False)(read_metrics)
    for kind in refusals.EXPECTED:
        app.add_exception_handler(kind, _handle)
    app.add_middleware(Guard, keys, service.config.server, {"/health", *pages.FILES}, _answer)
    return app


async def health() -> dict[str, str]:
    """Says only that the server is up, and needs no key. It answers 503 while it drains."""
    return {"status": "ok"}


async def _check_open(service: Served) -> None:
    service.runs.check_open()


def _answer(request: Request, error: Exception) -> Response:
    foreign = request.scope["path"].startswith("/v1/")
    return refusals.answer(request, error, gateway.refuse if foreign else refusals.refuse)


async def _handle(request: Request, error: Exception) -> Response:
    return _answer(request, error)
