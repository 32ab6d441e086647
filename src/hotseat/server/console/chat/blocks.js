// The blocks of a thread other than a run's card: prompts, notes, tool calls and endings.

import { fill, h } from "../dom.js";
import { count, words } from "../format.js";
import { serverMessage } from "../status.js";
import { argumentList, escapeInvisible, formatValue } from "../text/arguments.js";
import { directedLines } from "../text/direction.js";

const ENDINGS = {
  length: "Cut off at the limit of tokens",
  aborted: "Stopped",
  rejected: "Refused",
  goal_unmet: "The goal was not met",
  incomplete: "A member's answer is missing",
  unable: "Gave up",
  loop: "Stopped in a loop",
};

export const collapsible = (title, ...content) =>
  h("details.collapsible", h("summary", title), content);

export const note = (...text) => h("p.note", text);

/** A prompt, with the names of its `files` and the text that the model got for them. */
export function prompt({ role, text, files, attached }) {
  if (role === "system") return collapsible("Instructions", h("pre.wrapped", attached, text));
  if (!text && !files.length) return ""; // it was too long to be stored
  const shown = attached
    ? collapsible(files.join(", ") || "Attachments", h("pre.wrapped", { tabindex: 0 }, attached))
    : files.length > 0 && h(".chips", files.map((name) => h("span.chip", name)));
  return h("section.prompt", { "aria-label": "You" }, shown, text && h("p", directedLines(text)));
}

/** A notice of how a run ended, unless it paused, or completed with no goal to meet. */
export function ending({ finish_reason: reason, error, goal_met }) {
  if (reason === "paused") return "";
  if (reason === "completed" && !error) {
    return goal_met ? h(".ending.met", h("strong", "The goal was met")) : "";
  }
  const title = ENDINGS[reason] ?? words(reason);
  const kind = reason === "aborted" || reason === "length" ? "notice" : "error";
  return h(`.ending.${kind}`, h("strong", title), error && h("p", serverMessage(error)));
}

/** A collapsible tool call, with its arguments, status and result. */
export class ToolCall {
  inside = h(".inside"); // a sub-agent's run
  #status = h("span.status");
  #progress = h(".progress");
  #result = h(".result");

  constructor(name, values) {
    const excerpt = formatValue(Object.values(values)[0] ?? "").slice(0, 200);
    const title = [h("code", escapeInvisible(name)), h("span.excerpt", excerpt), this.#status];
    const details = collapsible(title, argumentList(values), this.#result);
    this.element = h(".call", details, this.#progress, this.inside);
  }

  mark(status, text) {
    this.#status.className = `status ${status}`;
    this.#status.textContent = text;
    fill(this.#progress);
  }

  showProgress({ progress, total, message }) {
    const meter = total > 0 && h("span.meter", { "--fill": Math.min(progress / total, 1) });
    const amount = total ? `${count(progress)} of ${count(total)}` : count(progress);
    fill(this.#progress, meter, h("span", amount), h("span.excerpt", escapeInvisible(message)));
  }

  finish(ok, content) {
    this.mark(ok ? "completed" : "failed", ok ? "done" : "failed");
    fill(this.#result, h("pre.wrapped", { tabindex: 0 }, content));
  }
}
