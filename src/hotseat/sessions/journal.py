"""The logs of a session and of all its members and sub-agents, in the order they were written."""

from collections import Counter

from hotseat.sessions.log import Asked, Decision, Entry, Finished, Paused, Replied, Started

Path = tuple[str, ...]  # from the session down to one of its children


class Journal:
    def __init__(self) -> None:
        self.logs: dict[Path, list[Entry]] = {}
        self.call_ids: set[str] = set()
        self.always_allowed: set[str] = set()
        self.tokens: Counter[Path] = Counter()  # sent and received, those of children included
        self.paused: dict[str, tuple[Path, Paused]] = {}

    def append(self, path: Path, entry: Entry) -> None:
        self.logs.setdefault(path, []).append(entry)
        match entry:
            case Asked():
                self.call_ids |= {call.id for message in entry.earlier for call in message.calls}
                self._give_up_on(path)
            case Replied(message, usage=usage):
                self.call_ids |= {call.id for call in message.calls}
                for length in range(len(path) + 1):
                    self.tokens[path[:length]] += usage.input_tokens + usage.output_tokens
            case Paused(awaits="approval" | "answer"):
                self.paused[entry.call_id] = path, entry
            case Started() | Decision() | Finished():
                self.paused.pop(entry.call_id, None)
        match entry:
            case Finished():
                self._give_up_on((*path, entry.call_id))
            case Decision(kind="always", name=str(name)):
                self.always_allowed.add(name)

    def _give_up_on(self, path: Path) -> None:
        """Nothing that waited there, or further down, can go on any more."""
        self.paused = {id: at for id, at in self.paused.items() if at[0][: len(path)] != path}
