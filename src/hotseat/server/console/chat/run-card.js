// The card for one run: an agent's replies and tool calls, or a team's rounds.

import { tokenUsage } from "../cache/token-usage.js";
import { fill, h } from "../dom.js";
import { count, percent } from "../format.js";
import { isTeam, nameTag } from "../name-tag.js";
import { Prose } from "../text/prose.js";
import { collapsible, ending } from "./blocks.js";
import { clip } from "./clip.js";
import { Rounds } from "./rounds.js";
import { sourceList } from "./sources.js";

export class RunCard {
  body = h(".body");
  readAhead = 0; // of the tokens that it and the runs inside it have reused
  #header = h("header");
  #activity = h("span.activity");
  #sources = h(".sources");
  #ending = h(".end");
  #reply = {}; // the parts of the model call under way, by kind
  #rounds;
  #tasks;

  /** `parent` is the card of the run that this one is inside. `tasks` is as for `Rounds`. */
  constructor(name, parent, tasks) {
    [this.name, this.parent, this.#tasks] = [name, parent, tasks];
    fill(this.#header, nameTag(name), this.#activity);
    const body = parent?.isTeam ? clip(this.body, `${name}'s answer`) : this.body;
    this.element = h("section.run-card", this.#header, body, this.#sources, this.#ending);
    this.element.classList.toggle("of-team", isTeam(name));
  }

  /** A team that is no longer configured is known by its events. */
  get isTeam() {
    return this.element.classList.contains("of-team");
  }

  get rounds() {
    this.element.classList.add("of-team");
    return (this.#rounds ??= new Rounds(this.body, this.#tasks));
  }

  /** Marks the card as busy, and says with what. */
  showActivity(text) {
    this.element.setAttribute("aria-busy", true);
    fill(this.#activity, h("span.status.pending", text));
  }

  showPrefill({ total, processed }) {
    this.showActivity(`reading ${percent(processed / total)} of ${count(total)}`);
  }

  startReply() {
    this.foldAway("draft");
    this.#reply = {};
  }

  /** Collapses a part of the last reply, which was not accepted as the answer. */
  foldAway(kind) {
    const element = this.#reply[kind]?.element;
    if (!element) return;
    const folded = collapsible("An earlier draft");
    element.replaceWith(folded);
    folded.append(element);
    delete this.#reply[kind];
  }

  addText(text) {
    this.#drop("draft");
    this.#part("text", () => new Prose()).add(text);
  }

  addReasoning(text) {
    this.#part("reasoning", () => plain((pre) => collapsible("Reasoning", pre))).add(text);
  }

  /** Adds text of a reply that has not yet passed its schema. */
  addDraft(text) {
    this.#part("draft", () => plain((pre) => h(".draft", pre))).add(text);
  }

  discardReply() {
    for (const kind of Object.keys(this.#reply)) this.#drop(kind);
  }

  /** Adds a chip for each item of a mode's metadata, such as the answer's layer. */
  addLabels(metadata) {
    for (const [name, value] of Object.entries(metadata)) {
      const text = typeof value === "object" || value === true ? name : `${name} ${value}`;
      this.#activity.before(h("span.chip", text));
    }
  }

  end(outcome) {
    // A team's quotations are on its members' cards.
    if (outcome.quotations && !this.isTeam) fill(this.#sources, sourceList(outcome.quotations));
    this.element.removeAttribute("aria-busy");
    this.#rounds?.close();
    fill(this.#activity, tokenUsage(outcome.usage, this.readAhead));
    this.showEnding(outcome);
    if (["rejected", "failed"].includes(outcome.finish_reason)) this.#dropRepeatedCauses();
  }

  /** Removes the errors of the runs inside this one that its own error repeats. */
  #dropRepeatedCauses() {
    const words = (element) => element.textContent.toLowerCase().replace(/\.$/, "");
    for (const cause of this.body.querySelectorAll(".ending p")) {
      if (words(this.#ending).includes(words(cause))) cause.remove();
    }
  }

  showEnding(outcome) {
    fill(this.#ending, ending(outcome));
  }

  #part(kind, make) {
    if (!this.#reply[kind]) this.body.append((this.#reply[kind] = make()).element);
    return this.#reply[kind];
  }

  #drop(kind) {
    this.#reply[kind]?.element.remove();
    delete this.#reply[kind];
  }
}

function plain(wrap) {
  const pre = h("pre.wrapped");
  return { element: wrap(pre), add: (text) => pre.append(text) };
}
