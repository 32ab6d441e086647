"""The runner for every team mode.

Each run plays the mode from its start. Steps that are already in the log are answered from there,
and only the rest are run, so resuming is the same as running.
"""

import asyncio
import traceback
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hotseat.agents.agent import Agent
from hotseat.agents.context import RunContext, describe
from hotseat.agents.loop import run_loop
from hotseat.agents.output import OutputSchema
from hotseat.agents.result import Outcome, Result
from hotseat.core.errors import HotseatError, InputError, OutputError
from hotseat.core.events import (
    AnswerGiven,
    ConvergenceMeasured,
    FinishReason,
    MemberFailed,
    RoundFinished,
    RoundStarted,
    SpeakerChosen,
    TaskUpdated,
)
from hotseat.sessions.entries import Answer, Observation, PartialReply, StepStarted, answers_in
from hotseat.sessions.session import Session
from hotseat.teams.member_prompt import MemberPrompts
from hotseat.teams.mode import (
    Action,
    Actions,
    Members,
    NextAnswer,
    Observe,
    PartStep,
    StartStep,
    TeamEnding,
    TeamStep,
    check_step,
)
from hotseat.teams.outcome import (
    mark_incomplete,
    member_failure,
    outcome_from,
    with_output_schema,
    with_quotations_of,
)
from hotseat.teams.replay import Replay
from hotseat.wire.json import as_json


@dataclass(frozen=True)
class TeamSpec:
    """A team's members and settings, as they were when its run began.

    `sharing` names the members that share one transcript.
    """

    name: str
    members: Members
    sharing: frozenset[str]
    stop_on_failure: bool


class TeamRunner:
    """Runs one turn of a team, by performing each action that its mode yields."""

    def __init__(
        self, spec: TeamSpec, run_context: RunContext, output_schema: OutputSchema | None
    ) -> None:
        self._members = spec.members
        self._run_context = run_context
        self._output_schema = output_schema
        self._replay = Replay(run_context.session)
        self._turns = MemberTurns(spec, run_context, self._replay, output_schema)
        self._started_steps: list[int] = []  # whose answers the mode has not collected
        self._validated: set[str] = set()  # the answers that were held to `output_schema`

    async def run(self, actions: Actions[TeamEnding], *, needs_every_answer: bool) -> Outcome:
        """Play the mode to its end, or until a member pauses or the run has to stop."""
        try:
            ending = await self._drive(
                with_output_schema(actions, self._members, self._output_schema, self._validated)
            )
            self._replay.check_finished()
            answers = answers_in(self._run_context.conversation.turn)
            outcome = outcome_from(
                ending, answers, self._members, self._output_schema, self._turns.errors
            )
            outcome = with_quotations_of(answers, outcome)
            if outcome.error:
                return outcome
            if ending.goal_met and not needs_every_answer:
                # Failures no longer matter, but an answer that is itself incomplete still does.
                answers = [answer for answer in answers if answer.ok]
            return mark_incomplete(outcome, ending, answers, self._members)
        except _Halted:
            await self._turns.wait_for_all()
            return self._turns.halt or Outcome(FinishReason.PAUSED)
        finally:
            await self._turns.close()

    async def _drive(self, actions: Actions[TeamEnding]) -> TeamEnding:
        """Step through the mode's generator, sending it the result of each action."""
        reply = None
        while True:
            try:
                action = actions.send(reply)
            except StopIteration as stop:
                ending: TeamEnding = stop.value
                return ending
            except HotseatError:
                raise
            except Exception as error:  # a mode may be a user's code
                frame = traceback.extract_tb(error.__traceback__)[-1]
                where = f"{Path(frame.filename).name}, line {frame.lineno}"
                raise HotseatError(f"the mode failed in {where}: {describe(error)}") from error
            reply = await self._perform(action)

    async def _perform(self, action: Action) -> Any:
        """Perform one action, and return what the mode is sent for it."""
        match action:
            case TeamStep():
                answered = self._replay.answer_indices(self._start_step(action))
                await self._turns.wait_for_all()
                if len(answered) < len(action.speakers):
                    raise _Halted
                answers = [self._replay.answer_at(answered[name]) for name in action.speakers]
                if action.final and not (action.schema or action.aside):
                    self._validated.update(answer.text for answer in answers if answer.ok)
                return answers
            case StartStep(step):
                self._started_steps.append(self._start_step(step))
            case NextAnswer():
                return await self._next_answer()
            case Observe():
                return await self._observe(action)
            case ConvergenceMeasured() | TaskUpdated():
                if not self._replay.replaying:
                    self._run_context.emit(action)
            case _:
                raise InputError(f"a mode must yield steps, not {action!r}")
        return None

    def _start_step(self, step: TeamStep) -> int:
        if self._turns.halt:
            raise _Halted
        return self._turns.start_step(step)

    async def _next_answer(self) -> Answer:
        """Wait for an answer to any started step, and return the earliest in the log."""
        while not (
            ready := [
                (index, step)
                for step in self._started_steps
                for index in self._replay.answer_indices(step).values()
            ]
        ):
            if not await self._turns.wait_for_one():
                raise _Halted
        index, step = min(ready)
        self._started_steps.remove(step)
        return self._replay.answer_at(index)

    async def _observe(self, action: Observe) -> Any:
        """Return an observation: from the log while replaying, or else by reading it now."""
        if action.stored and self._replay.replaying:
            return self._replay.next_observation(action.name).value
        value = await action.read(self._run_context, self._members)
        if action.stored:
            await self._run_context.commit(Observation(action.name, value))
        return value


class _Halted(Exception):
    """Raised when the mode needs an answer that this run will not get."""


class MemberTurns:
    """Runs the members' turns as concurrent tasks, and records their answers.

    `halt` is the outcome with which the run must end, once the turns under way have finished.
    `errors` has each member's latest exception, of which the log keeps only the text.
    """

    def __init__(
        self,
        spec: TeamSpec,
        run_context: RunContext,
        replay: Replay,
        output_schema: OutputSchema | None,
    ) -> None:
        self.halt: Outcome | None = None
        self.errors: dict[str, Exception] = {}
        self._spec = spec
        self._members = spec.members
        self._run_context = run_context
        self._replay = replay
        self._output_schema = output_schema
        self._round: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def start_step(self, step: TeamStep) -> int:
        """Start a turn for each speaker that has not answered. Return the step's log index."""
        check_step(step, self._members)
        if self._shares_transcript(step) and len(step.speakers) > 1:
            raise InputError("in a shared transcript, only one member can speak at a time")
        started = StepStarted(tuple(step.speakers), step.round, step.hears, step.fresh, step.aside)
        index, team = self._replay.start_step(started), self._run_context.session
        if unanswered := [
            name for name in step.speakers if name not in self._replay.answer_indices(index)
        ]:
            output_schema = self._output_schema if step.final else None
            if step.schema:
                output_schema = OutputSchema(step.schema)
            prompts = MemberPrompts(team._conversation, self._members, step, index, output_schema)
            next_speakers = (
                *(self._member_session(name, step).id for name in step.upcoming),
                *self._run_context.callers,
            )
            self._set_round(max(step.round, self._round or 0))
            for name in unanswered:
                if not step.aside:
                    self._run_context.emit(SpeakerChosen(name, step.round))
                turn = self._run_turn(name, step, index, output_schema, prompts, next_speakers)
                self._tasks.add(asyncio.create_task(turn))
        return index

    async def wait_for_one(self) -> bool:
        """Wait until a turn ends, with an answer or not. Return False if none is under way."""
        if not self._tasks:
            return False
        ended, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        for turn in ended:
            self._tasks.remove(turn)
            turn.result()
        return True

    async def wait_for_all(self) -> None:
        """Wait until every turn has ended. A cancel leaves them running, for `close`."""
        await asyncio.gather(*map(asyncio.shield, self._tasks))
        self._tasks.clear()

    async def close(self) -> None:
        """Cancel the turns under way. Each is left as a crash would leave it, to be resumed."""
        for turn in self._tasks:
            turn.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            self._set_round(None)

    def _set_round(self, round: int | None) -> None:
        """Emit the end of the current round and the start of the next, if they differ."""
        previous, self._round = self._round, round
        if previous is not None and previous != round:
            self._run_context.emit(RoundFinished(previous))
        if round is not None and previous != round:
            self._run_context.emit(RoundStarted(round))

    async def _run_turn(
        self,
        name: str,
        step: TeamStep,
        index: int,
        output_schema: OutputSchema | None,
        prompts: MemberPrompts,
        next_speakers: tuple[str, ...],
    ) -> None:
        """Run one member's turn in its own part of the session, and record the result."""
        member, session = self._members[name], self._member_session(name, step)
        if step.fresh:
            session = session.child(f"#{index}")
        user_input = prompts.for_member(
            member, session._conversation, shared=self._shares_transcript(step)
        )
        outer = self._run_context.constraints
        constraints = replace(
            outer,
            quiet=step.aside,
            decides=bool(step.aside or step.schema or (step.final and outer.decides)),
            concurrent=outer.concurrent or len(self._tasks) > 1,
        )
        run_context = self._run_context.child(
            name, session, output_schema=output_schema, constraints=constraints
        )
        work = member._work
        if isinstance(member, Agent):
            work = partial(
                run_loop,
                member._spec,
                system=run_context.constraints.system_prompt,
                next_speakers=next_speakers,
            )
        try:
            result = await run_context.execute(user_input or (), work)
        except asyncio.CancelledError:
            self._save_partial_reply(name, step, session)
            raise
        await self._record_result(name, step, index, result, session._calls_made())

    def _save_partial_reply(self, name: str, step: TeamStep, session: Session) -> None:
        """Copy what a cancelled member had written into the team's history."""
        texts = [message.content for message in session._conversation.history.interrupted.values()]
        if texts and not (step.aside or isinstance(step, PartStep)):
            self._run_context.append(PartialReply("\n\n".join(texts), name, step.round))

    async def _record_result(
        self, name: str, step: TeamStep, index: int, result: Result, calls: tuple[str, ...]
    ) -> None:
        """Log a member's answer or failure, or set `halt` if it ends the team's run."""
        reason, error, emit = result.finish_reason, result.error, self._run_context.emit
        # An outage of the store fails the run, and is not recorded as this member's failure.
        self._run_context.session._writer.raise_if_failed()
        if reason is FinishReason.PAUSED:
            return
        if (
            step.schema
            and result.text
            and not error
            and not OutputSchema(step.schema).fits(result.text)
        ):
            why = f"{name} is a team that gives several answers, and the mode needs one decision"
            reason, error = FinishReason.FAILED, OutputError(why)
        if reason is FinishReason.ABORTED:
            self.halt = self.halt or Outcome(reason, error=error)
        elif (
            error
            and reason is FinishReason.TOKEN_LIMIT
            and (over_limit := self._run_context.constraints.limit_reached())
        ):
            self.halt = self.halt or over_limit
        elif error and self._spec.stop_on_failure:
            emit(failed := MemberFailed(name, step.round, reason, describe(error)))
            self._run_context.keep(failed)  # since no answer is logged
            self.halt = self.halt or member_failure(name, reason, error)
        else:
            metadata = as_json(step.metadata, "a step's metadata")
            error_text = describe(error) if error else None
            answer = Answer(name, step.round, result.text, reason, error_text, metadata, calls)
            await self._replay.record(index, replace(answer, quotations=result.quotations))
            if error:
                self.errors[name] = error
                emit(MemberFailed(name, step.round, reason, describe(error)))
            elif not step.aside:
                quotations = result.quotations or None
                emit(AnswerGiven(name, step.round, result.text, dict(step.metadata), quotations))

    def _shares_transcript(self, step: TeamStep) -> bool:
        return bool(self._spec.sharing) and not (step.aside or step.fresh)

    def _member_session(self, name: str, step: TeamStep) -> Session:
        """Return the child session that holds a member's history, shared or its own."""
        shared = self._shares_transcript(step) and name in self._spec.sharing
        return self._run_context.session.child(self._spec.name if shared else name)
