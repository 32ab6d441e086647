"""OpenAI's and Anthropic's protocols, under /v1."""

from hotseat.server.gateway.routes import refuse, router

__all__ = ["refuse", "router"]
