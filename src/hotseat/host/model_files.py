"""Fetches the files that make up a model, and refuses those that do not go together."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError, UnsuitableModelError
from hotseat.core.model import OnProgress
from hotseat.core.text import read_file
from hotseat.engine.launch import EngineOptions, absolute_args
from hotseat.host.settings import HostSettings
from hotseat.host.tokenize.dates import with_pinned_dates
from hotseat.weights.header import Header
from hotseat.weights.library import Library, stamp
from hotseat.weights.sources import Part

log = logging.getLogger(__name__)

_TEMPLATE = "tokenizer.chat_template"
_AS_GIVEN = {"mtp", "draft_tokens", "speculation", "speculation_tokens"}
_AS_GIVEN |= {"gpu_layers", "kv_type", "flash_attention", "threads"}
_FOR_CHAT = ("projector", "adapters", "draft", "mtp", "speculation", "template", "thinking")
_VOCABULARY_SLACK = 128  # the engine's own, for tokens that only pad an embedding


@dataclass(frozen=True)
class ModelFiles:
    """The headers and digests of a model's files, and the engine options that name them.

    `others` are the projector and the adapters.
    """

    model: Header
    draft: Header | None
    others: tuple[Header, ...]
    options: EngineOptions
    date_formats: tuple[str, ...]
    weights_digest: str
    digests: tuple[str | None, ...]  # of the model, the draft and the projector
    adapters: Mapping[str, str]  # their digests by name, in the engine's order
    _stamps: Mapping[Path, str]

    @property
    def digest(self) -> str:
        """A digest of all that determines a prompt's KV, except the engine and the adapter."""
        options = self.options
        layout = (options.mtp, options.kv_type or "f16", options.flash_attention, options.args)
        return checksum(repr(([*self.digests], layout)))

    @property
    def layers(self) -> int:
        count = self.model.get("block_count")
        return count if isinstance(count, int) and count > 0 else 1

    @property
    def window(self) -> int:
        """The sliding window in tokens, or 0."""
        window = self.model.get("attention.sliding_window")
        return window if isinstance(window, int) else 0

    @property
    def max_context(self) -> int | None:
        """The most tokens that the model was trained for, if its header says."""
        trained = self.model.get("context_length")
        if not isinstance(trained, int) or trained < 1:
            return None
        # The engine refuses a text that fills its slot, unless that text is a single batch.
        return trained - 1 if self.model.embeds and not self.model.needs_one_batch else trained

    def require(self, name: str, *, embeds: bool) -> None:
        """Refuse to chat with an embedding model, or to embed with a chat model."""
        if embeds and not self.model.embeds:
            raise UnsuitableModelError(
                f"{name} is a chat model, and cannot embed: use an embedding model, such as "
                "`minilm`"
            )
        if self.model.embeds and not embeds:
            raise UnsuitableModelError(
                f"{name} is an embedding model, and cannot chat: name a chat model instead"
            )

    def with_settings(self, settings: HostSettings) -> Self:
        """A copy with the engine options of settings that name the same files, or set more."""
        return replace(self, options=replace(self.options, **_as_given(settings)))

    def replaced(self) -> Path | None:
        """A file that has been changed since its digest was taken, if any. A deleted one is not."""
        changed = (file for file, was in self._stamps.items() if stamp([file]) not in (was, ""))
        return next(changed, None)

    @classmethod
    def fetch(cls, settings: HostSettings, library: Library, report: OnProgress) -> Self:
        """Find and check the files that the settings name. It blocks, perhaps for a download."""

        def get(source: str | Path, part: Part = "model") -> Header:
            header = library.get(source, report, part)
            if header.part != part:
                raise InputError(f"{source} is no {part}: its header says `{header.part}`")
            return header

        model = get(settings.source)
        _check_kind(settings, model)
        draft = get(settings.draft) if settings.draft else None
        projector = get(settings.projector, "projector") if settings.projector else None
        adapters = {name: get(source, "adapter") for name, source in settings.adapters.items()}
        _check(settings, model, draft, adapters)
        template, formats = (None, ()) if model.embeds else _template(settings, model)
        options = EngineOptions(
            projector=projector.files[0] if projector else None,
            adapters=tuple(adapter.files[0] for adapter in adapters.values()),
            draft=draft.files[0] if draft else None,
            template=template,
            args=absolute_args(settings.args),
            **_as_given(settings),
        )
        headers = filter(None, (model, draft, projector, *adapters.values()))
        files = [file for header in headers for file in header.files]
        if binary := shutil.which(settings.binary or ""):
            files.append(Path(binary))
        stamps = {file: stamp([file]) for file in files}
        return cls(
            model,
            draft,
            (*filter(None, [projector]), *adapters.values()),
            options,
            formats,
            library.digest(model),
            tuple(library.digest(one) if one else None for one in (model, draft, projector)),
            {name: library.digest(header) for name, header in adapters.items()},
            stamps,
        )


def _as_given(settings: HostSettings) -> dict[str, Any]:
    return settings.model_dump(include=_AS_GIVEN, exclude_none=True)


def _check_kind(settings: HostSettings, model: Header) -> None:
    """Refuse a model that can neither chat nor embed, and settings that are for the other kind."""
    if not (model.chats or model.embeds):
        raise InputError(
            f"{settings.name} can neither chat nor embed: it is a reranker, or an encoder whose "
            "GGUF names no pooling. Use a GGUF that was made from the whole of an embedding model"
        )
    if model.embeds and (keys := [key for key in _FOR_CHAT if getattr(settings, key)]):
        raise InputError(f"{settings.name} is an embedding model: remove `{keys[0]}`")


def _check(
    settings: HostSettings, model: Header, draft: Header | None, adapters: Mapping[str, Header]
) -> None:
    """Refuse adapters, a draft or `mtp` that do not suit the model."""
    for name, adapter in adapters.items():
        if adapter.architecture != model.architecture:
            raise InputError(
                f"the adapter `{name}` is for a {adapter.architecture} model, "
                f"and {settings.name} is a {model.architecture} model"
            )
    if settings.mtp and not (draft or model).get("nextn_predict_layers"):
        raise InputError(
            f"`mtp` needs layers that predict more tokens, and {settings.draft or settings.name} "
            "has none: use a GGUF that keeps them, or a `draft` model without `mtp`"
        )
    if draft and not settings.mtp:
        ours, theirs = model.tokens, draft.tokens
        common = min(len(ours), len(theirs))
        # The first few are special, and the engine lets them differ.
        if ours[5:common] != theirs[5:common] or abs(len(ours) - len(theirs)) > _VOCABULARY_SLACK:
            raise InputError(
                f"the draft {settings.draft} has another vocabulary than {settings.name}: "
                "use a small model of the same family"
            )


def _template(settings: HostSettings, model: Header) -> tuple[str | None, tuple[str, ...]]:
    """The chat template to use instead of the model's own, if any, and its date formats."""
    if settings.template:
        if not (text := read_file(settings.template)).strip() or "\0" in text:
            raise InputError(f"{settings.template} holds no chat template")
        return with_pinned_dates(text)
    if not (own := model.metadata.get(_TEMPLATE)):
        log.warning("%s has no chat template, so ChatML is used: set `template`", settings.name)
    if not isinstance(own, str) or f"{_TEMPLATE}.tool_use" in model.metadata:
        return None, ()  # an override would stand in for both of its templates
    pinned, formats = with_pinned_dates(own)
    return pinned if formats else None, formats
