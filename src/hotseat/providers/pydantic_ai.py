"""A model of one of pydantic-ai's providers. That library is imported only when one is made."""

import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.events import ModelEvent
from hotseat.core.install import pip_install
from hotseat.core.model import Request
from hotseat.core.settings import validated
from hotseat.providers.attempt import RequestAttempt
from hotseat.providers.http import new_client
from hotseat.providers.remote import RemoteModel
from hotseat.providers.settings import RemoteSettings


class PydanticAIModel(RemoteModel):
    """The model `name` of one of pydantic-ai's providers. It needs the `providers` extra.

    The key is in the environment variable `api_key_env`. The `options` are `base_url`,
    `connect_timeout`, `start_timeout`, `stall_timeout` and `extra_body`.
    """

    def __init__(
        self,
        name: str,
        *,
        provider: str,
        context: int,
        api_key_env: str | None = None,
        **options: Any,
    ) -> None:
        given = {"name": name, "provider": provider, "context": context, "api_key_env": api_key_env}
        super().__init__(validated(RemoteSettings, options | given))
        try:
            from pydantic_ai.providers import infer_provider_class

            self._provider: Any = infer_provider_class(self._settings.provider)
        except (ImportError, ValueError) as error:
            raise InputError(
                f'provider `{provider}` is not "openai" or "anthropic", so it must be one of '
                "pydantic-ai's. Those need their own SDK and the extra, "
                f"{pip_install('hotseat[providers]')}: {error}"
            ) from None
        self._provider_parameters = inspect.signature(self._provider).parameters
        for key in ("api_key", "base_url") if self._settings.base_url else ("api_key",):
            if key not in self._provider_parameters:
                raise InputError(f"provider `{provider}` takes no `{key}`, so it cannot be set up")

    async def _reply(
        self, request: Request, key: str, attempt: RequestAttempt
    ) -> AsyncGenerator[ModelEvent, None]:
        from pydantic_ai.models import infer_model

        from hotseat.providers.pydantic_ai_adapter import AdapterCall, translate_errors, unhonoured

        settings, call = self._settings, AdapterCall(request, self._label)
        # Given no key, a provider would look for one in a variable that the user did not name.
        options: dict[str, Any] = {"api_key": key or "no-api-key"}
        if settings.base_url:
            options["base_url"] = settings.base_url
        async with new_client(settings.connect_timeout) as client:
            wanted = self._provider_parameters.get("http_client")
            if wanted and "httpx.AsyncClient" not in str(wanted.annotation):  # ours is httpx2's
                options["http_client"] = client
            with translate_errors():
                provider = self._provider(**options)
                model = infer_model(f"{settings.provider}:{settings.name}", lambda _: provider)
                attempt.unhonoured |= unhonoured(request.sampling, model)
                async with model, aclosing(call.deltas(model, settings.extra_body)) as deltas:
                    async for delta in deltas:
                        yield delta
        yield self._finished(call.message, call.finish_reason, call.usage, filtered=call.filtered)
