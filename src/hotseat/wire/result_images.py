"""The images in tools' results, which most templates and services take only in a user's message."""

from collections.abc import AsyncGenerator, Collection, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from hotseat.core.errors import ContextOverflowError, InputError
from hotseat.core.events import Delta, ModelEvent, RunWarned
from hotseat.core.messages import Image, Message
from hotseat.core.model import Model, ModelInfo, ModelWrapper, Request

IMAGE_LINE = "[image: "  # how the line begins that stands for an image in a result's text
_UNSEEN_LINE = "[image that you cannot see: "


@dataclass(frozen=True)
class ResultImages(ModelWrapper):
    """A wrapper that shows a model the images in results, and leaves out those that it refuses.

    Whether a model sees, and in which formats, is found by trying. Nobody chose to attach these
    images, so a refusal must not end the conversation.
    """

    model: Model
    _accepted: dict[int, bool] = field(default_factory=dict, compare=False)  # by an image's hash

    @property
    def context(self) -> int:
        return self.model.context

    def as_sent(self, request: Request) -> Request:
        """The request as the model will get it, as far as is known."""
        return _showing(request, self._attempts(request)[0])

    async def count(self, request: Request) -> int:
        attempts = self._attempts(request)
        for shown in attempts:
            try:
                tokens = await self.model.count(_showing(request, shown))
                break
            except InputError as error:
                if not shown or isinstance(error, ContextOverflowError):
                    raise
        self._accepted.update(dict.fromkeys(attempts[0] - shown, False))
        return tokens

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        attempts, began = self._attempts(request), False
        for shown in attempts:
            try:
                async with aclosing(self.model.stream(_showing(request, shown))) as events:
                    async for event in events:
                        began = began or isinstance(event, Delta)
                        yield event
                break
            except InputError as error:
                if began or not shown or isinstance(error, ContextOverflowError):
                    raise
        self._accepted.update({image: image in shown for image in attempts[0]})
        if shown != _images(request):
            name = ModelInfo.of(self.model).name
            yield RunWarned(f"{name} does not take an image from a tool, and gets a line instead")

    def _attempts(self, request: Request) -> list[frozenset[int]]:
        """The images to try in turn: all but those refused before, those accepted before, none."""
        images = _images(request)
        unrefused = frozenset(image for image in images if self._accepted.get(image, True))
        accepted = frozenset(filter(self._accepted.get, images))
        return list(dict.fromkeys([unrefused, accepted, frozenset()]))


def with_result_images_moved(messages: Iterable[Message]) -> Iterator[Message]:
    """The messages with the images of tool results in a user message after the last result."""
    images: list[Image] = []
    for message in (*messages, None):
        if images and (not message or message.role in ("user", "assistant")):
            yield Message("user", "These images are from the results above.", images=tuple(images))
            images.clear()
        if message and message.role == "tool" and message.images:
            images += message.images
            yield replace(message, images=())
        elif message:
            yield message


def _images(request: Request) -> frozenset[int]:
    results = (message for message in request.messages if message.role == "tool")
    return frozenset(hash(image) for result in results for image in result.images)


def _showing(request: Request, shown: Collection[int]) -> Request:
    """The request with only these of its results' images."""

    def filtered(message: Message) -> Message:
        if message.role != "tool" or all(hash(image) in shown for image in message.images):
            return message
        if kept := tuple(image for image in message.images if hash(image) in shown):
            content = f"{message.content}\n[You are shown only {len(kept)} of these images.]"
        else:
            content = message.content.replace(IMAGE_LINE, _UNSEEN_LINE)
        return replace(message, content=content, images=kept)

    if not _images(request):
        return request
    messages = with_result_images_moved(map(filtered, request.messages))
    return replace(request, messages=tuple(messages))
