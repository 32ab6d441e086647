// Status displays: the loading, empty and error states, a turn's badge, and server messages.

import { button, h } from "./dom.js";
import { words } from "./format.js";

const STATUS_LABELS = {
  pending: "running",
  aborting: "stopping",
  aborted: "stopped",
  paused: "needs you",
  expired: "interrupted",
  length: "cut off",
};

// A message may open with the name of a file, an agent or a model, which must keep its case.
const PLAIN_OPENING =
  /^(an?|the|this|that|there|it|its|no|none|nothing|not|in|all|every|cannot|could|session)(?= )/;
const COMMAND_LINE_ADVICE = /: --in-parts, `in_parts=True`|, or name that file with --config/g;

export const notices = h(".notices", { role: "status" });

export const loading = (what) => h("p.state.loading", { role: "status" }, `Loading ${what}`);

export const emptyState = (title, ...text) => h(".state", h("h2", title), h("p", text));

export function errorState(error, retry) {
  const title = { 0: "No connection", 404: "Not found" }[error.status] ?? "That did not work";
  const advice = h("p", serverMessage(error.message));
  return h(".state", { role: "alert" }, h("h2", title), advice, button("Try again", retry));
}

/** A badge with a turn's finish reason, or its status if it has none. */
export function statusBadge({ status, finish_reason }) {
  const state = finish_reason ?? status;
  const tone = status === "completed" && state !== status ? "short" : status;
  return h(`span.status.${tone}`, STATUS_LABELS[state] ?? words(state));
}

/** Formats a server message as a sentence, with the names in backticks as code. */
export function serverMessage(message) {
  const sentence = message
    .replace(COMMAND_LINE_ADVICE, "")
    .replace(PLAIN_OPENING, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/(?<![.?!])$/, ".");
  return sentence.split("`").map((part, at) => (at % 2 ? h("code", part) : part));
}

/** Shows a message above every view until it is dismissed. */
export function announce(...text) {
  const notice = h("p", h("span.grow", text), button("Dismiss", () => notice.remove(), "quiet"));
  notices.append(notice);
}
