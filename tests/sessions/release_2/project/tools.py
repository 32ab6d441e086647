from hotseat import ToolContext


def pay(amount: int):
    return f"Paid {amount}"


def pose(context: ToolContext):
    return f"It is {context.ask('Which colour?')}"
