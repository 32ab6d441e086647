// Draws a live run in the thread, one event at a time.

import { h } from "../dom.js";
import { count, seconds } from "../format.js";
import { isTeam } from "../name-tag.js";
import { Prose } from "../text/prose.js";
import { collapsible, note, switchNote } from "./blocks.js";
import { RunCard } from "./run-card.js";
import { addAnswerCard } from "./thread.js";

/** Returns a function to call with each event of one outermost run. */
export function eventRenderer(thread) {
  const cards = new Map();
  const hasText = new WeakSet();
  const artifacts = new Set(); // those named so far, since ralph stores its own again and again
  const call = (card, event) => thread.call(card, event.call_id, event.name, event.arguments);

  const handlers = {
    model_started(card) {
      card.startReply();
      card.showActivity("waiting for the model");
    },
    index_progress(card, { stage, done, total }) {
      const [verb, unit] = stage === "read" ? ["indexing", "files"] : ["embedding", "passages"];
      card.showActivity(`${verb} ${done} of ${total} ${unit}`);
    },
    prompt_progress: (card, event) => card.showPrefill(event),
    text_delta(card, { text }) {
      hasText.add(card);
      card.showActivity("writing");
      card.addText(text);
    },
    reasoning_delta(card, { text }) {
      card.showActivity("thinking");
      card.addReasoning(text);
    },
    draft_delta(card, { text }) {
      card.showActivity("drafting");
      card.addDraft(text);
    },
    model_finished(card, { cache }) {
      for (let one = card; one; one = one.parent) one.readAhead += cache.read_ahead;
    },
    tool_delta: (card) => card.showActivity("writing a call"),
    model_retried(card, { model, cause, delay, discard }) {
      showRetry(card, discard, note(`${model} failed: ${cause}. Retrying in ${seconds(delay)}.`));
    },
    model_switched: (card, event) => showRetry(card, event.discard, switchNote(event)),
    run_warned: (card, { text }) => card.body.append(note(`Warning: ${text}.`)),
    reply_repaired: (card, { slips }) => card.body.append(note(`Repaired: ${slips.join("; ")}.`)),
    tool_requested: call,
    tool_started(card, event) {
      card.showActivity("using tools");
      call(card, event).mark("pending", "running");
    },
    approval_requested: (card, event) => call(card, event).mark("paused", "needs approval"),
    tool_progress(card, event) {
      const amount = event.total ? `${event.progress} of ${event.total}` : event.progress;
      call(card, event).mark("pending", `running: ${amount} ${event.message}`);
    },
    tool_paused: (card, event) => call(card, event).mark("paused", "waits"),
    tool_finished: (card, event) => call(card, event).finish(event.ok, event.content),
    history_compacted(card, { tokens_before: before, tokens_after: after }) {
      card.body.append(note(`History compacted from ${count(before)} to ${count(after)} tokens.`));
    },
    artifact_added(card, { name }) {
      if (!artifacts.has(name)) card.body.append(note("Artifact: ", h("code", name)));
      artifacts.add(name);
    },
    round_started: (card, { round }) => card.rounds.open(round),
    speaker_chosen: (card, event) => card.rounds.assignRound(event),
    answer_given({ rounds }, event) {
      const member = rounds.takeCard(event.speaker);
      member ? member.addLabels(event.metadata) : addAnswerCard(rounds, event);
    },
    member_failed({ rounds }, event) {
      const member = rounds.takeCard(event.speaker);
      member ? member.end(event) : addAnswerCard(rounds, event);
    },
    convergence_measured: (card, event) => card.rounds.showAgreement(event),
    task_updated: (card, event) => card.rounds.updateTask(event),
    run_finished(card, event) {
      if (isTeam(card.name)) showTeamOutput(card, event);
      else if (event.output && !hasText.has(card)) card.addText(event.output);
      card.end(event);
    },
  };

  return (event) => {
    if (event.type === "events_missed") {
      return thread.add(note("Some events were missed. All is shown when the run has ended."));
    }
    if (!cards.has(event.run_id)) {
      const card = new RunCard(event.agent);
      const answered = event.type === "run_started" && event.call_id;
      card.parent = cards.get(event.parent_run_id);
      thread.place(card, card.parent, answered);
      cards.set(event.run_id, card);
      card.showActivity("working");
    }
    handlers[event.type]?.(cards.get(event.run_id), event);
  };
}

function showRetry(card, discard, message) {
  if (discard) card.discardReply();
  card.body.append(message);
}

/** Adds a team's output, collapsed because it mostly repeats its members. */
function showTeamOutput(card, { output, goal_met }) {
  const title = goal_met ? "The goal was met: the team's output" : "The team's output";
  if (output) card.body.append(collapsible(title, new Prose(output).element));
}
