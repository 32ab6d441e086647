// Draws runs in the thread, one event at a time, whether they are live or come from the log.

import { h } from "../dom.js";
import { count, seconds } from "../format.js";
import { Prose } from "../text/prose.js";
import { collapsible, note, prompt } from "./blocks.js";
import { report } from "./changes.js";
import { RunCard } from "./run-card.js";

/** Returns a function to call with each event of one live run, or of one session's log. */
export function eventRenderer(thread) {
  const cards = new Map();
  const hasText = new WeakSet();
  const named = new Set(); // the outermost run's artifacts: ralph stores its own again and again
  const call = (card, event) => thread.call(card, event);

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
    model_switched(card, { model, cause, to, discard }) {
      showRetry(card, discard, note(`${model} failed: ${cause}. Going on with ${to}.`));
    },
    run_warned: (card, { text }) => card.body.append(note(`Warning: ${text}.`)),
    reply_repaired: (card, { slips }) => card.body.append(note(`Repaired: ${slips.join("; ")}.`)),
    tool_requested: (card, event) => thread.addCall(card, event),
    tool_started(card, event) {
      card.showActivity("using tools");
      call(card, event).mark("pending", "running");
    },
    approval_requested: (card, event) => call(card, event).mark("paused", "needs approval"),
    tool_progress: (card, event) => call(card, event).showProgress(event),
    tool_paused: (card, event) => call(card, event).mark("paused", "waits"),
    tool_finished: (card, event) => call(card, event).finish(event.ok, event.content),
    history_compacted(card, { tokens_before: before, tokens_after: after }) {
      card.body.append(note(`History compacted from ${count(before)} to ${count(after)} tokens.`));
    },
    artifact_added(card, { name, content }) {
      if (!named.has(name)) card.body.append(note("Artifact: ", h("code", name)));
      named.add(name);
      thread.artifacts.set(name, content);
    },
    round_started: (card, { round }) => card.rounds.start(round),
    speaker_chosen: (card, event) => card.rounds.assignRound(event),
    answer_given: ({ rounds }, event) => rounds.cardOf(event.speaker)?.addLabels(event.metadata),
    member_failed: ({ rounds }, event) => rounds.cardOf(event.speaker)?.showEnding(event),
    convergence_measured: (card, event) => card.rounds.showAgreement(event),
    task_updated: (card, event) => card.rounds.updateTask(event),
    run_finished(card, event) {
      if (card.isTeam) showTeamOutput(card, event);
      else if (event.output && !hasText.has(card)) card.addText(event.output);
      card.end(event);
      if (card.parent) return;
      if (named.has("report.md")) card.body.append(report(thread.artifacts));
      named.clear();
    },
  };

  return (event) => {
    if (event.type === "events_missed") {
      return thread.add(note("Some events were missed. All is shown when the run has ended."));
    }
    if (event.type === "prompt_given") {
      thread.tasks = new Map();
      return thread.add(prompt(event));
    }
    if (!cards.has(event.run_id)) {
      const parent = cards.get(event.parent_run_id);
      const card = new RunCard(event.agent, parent, parent ? new Map() : thread.tasks);
      thread.place(card, event.type === "run_started" && event.call_id);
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
function showTeamOutput(card, { output }) {
  if (output) card.body.append(collapsible("The team's output", new Prose(output).element));
}
