"""Ways to look at the requests that a model was sent, and a tool to fill them."""


def fetch(page: int):
    return f"page{page} " + "word " * 49


def asks_for_a_summary(request):
    return "Write a summary" in request.messages[-1].content


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def extends(before, after):
    return after.messages[: len(before.messages)] == before.messages and (
        [spec.name for spec in after.tools] == [spec.name for spec in before.tools]
    )
