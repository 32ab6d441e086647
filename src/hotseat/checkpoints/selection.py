"""Finds in a session's log the steps that a diff or an undo is about. There is no I/O here."""

from collections.abc import Container

from hotseat.core.errors import InputError
from hotseat.sessions.entries import CheckpointTaken, FilesRestored, UserInput
from hotseat.sessions.log import SessionLog


def turn_count(log: SessionLog) -> int:
    """How many prompts a session has had, those before a `clear` included."""
    return len(_turn_starts(log)) - 1


def steps_of_turn(log: SessionLog, turn: int) -> list[CheckpointTaken]:
    """The steps of one turn, without any undo. The first turn is 1."""
    starts = _turn_starts(log)
    _check_number("turn", turn, 1, len(starts) - 1)
    return [step for step in log.checkpoints[starts[turn - 1] : starts[turn]] if step.by != "user"]


def steps_after_turn(log: SessionLog, turn: int) -> list[CheckpointTaken]:
    """The steps since a turn ended, an undo that followed it included. With 0, all of them."""
    starts = _turn_starts(log)
    _check_number("turn", turn, 0, len(starts) - 1)
    start, end = starts[turn - 1] if turn else 0, starts[turn]
    while end > start and log.checkpoints[end - 1].by == "user":
        end -= 1
    return log.checkpoints[end:]


def steps_after_checkpoint(log: SessionLog, number: int) -> list[CheckpointTaken]:
    """The steps since a checkpoint, whose number is that of the steps before it."""
    _check_number("checkpoint", number, 0, len(log.checkpoints))
    return log.checkpoints[number:]


def last_undo(log: SessionLog, unfinished: Container[str]) -> FilesRestored:
    """The latest undo that no redo has taken back. One whose step is `unfinished` has not."""
    redone = {one.redoes for one in log.restores if not any(id in unfinished for id in one.steps)}
    for restore in reversed(log.restores):
        if not restore.redoes and restore.steps[0] not in redone:
            return restore
    raise InputError("there is no undo to take back")


def _turn_starts(log: SessionLog) -> list[int]:
    """How many steps there were before each turn, and lastly in all."""
    starts, count = [], 0
    for record in log.records:
        if isinstance(record.entry, CheckpointTaken):
            count += 1
        elif isinstance(record.entry, UserInput) and not record.path:
            starts.append(count)
    return [*starts, count]


def _check_number(name: str, number: int, least: int, most: int) -> None:
    if not (isinstance(number, int) and least <= number <= most):
        raise InputError(f"there is no {name} {number!r}: the session's last is {most}")
