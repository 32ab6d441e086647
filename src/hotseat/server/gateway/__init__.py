"""OpenAI's and Anthropic's protocols, under /v1."""

from fastapi import APIRouter, Request, Response

from hotseat.server import refusals

router = APIRouter()


def refuse(request: Request, status: int, message: str) -> Response:
    """The body of any error under /v1 that a route has not answered by itself: a bad key, a body
    past a limit, an unknown path, a `HotseatError` that was raised."""
    return refusals.refuse(request, status, message)
