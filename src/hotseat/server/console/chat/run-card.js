// The card for one run: an agent's replies and tool calls, or a team's rounds.

import { tokenUsage } from "../cache/token-usage.js";
import { fill, h } from "../dom.js";
import { count, percent } from "../format.js";
import { isTeam, nameTag } from "../name-tag.js";
import { Prose } from "../text/prose.js";
import { collapsible, ending } from "./blocks.js";
import { Rounds } from "./rounds.js";
import { sourceList } from "./sources.js";

export class RunCard {
  body = h(".body");
  readAhead = 0; // of the tokens that it and the runs inside it have reused
  parent;
  #header = h("header");
  #activity = h("span.activity");
  #sources = h(".sources");
  #ending = h(".end");
  #reply = {}; // the parts of the model call under way, by kind
  #rounds;

  constructor(name) {
    this.name = name;
    fill(this.#header, nameTag(name), this.#activity, expander(name));
    const kind = isTeam(name) ? ".of-team" : "";
    const parts = [this.#header, this.body, this.#sources, this.#ending];
    this.element = h(`section.run-card${kind}`, parts);
  }

  get rounds() {
    return (this.#rounds ??= new Rounds(this.body));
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

  showSources(quotations) {
    if (quotations?.length) fill(this.#sources, sourceList(quotations));
  }

  end(outcome) {
    if (!this.#rounds) this.showSources(outcome.quotations); // a team's are on its members' cards
    this.element.removeAttribute("aria-busy");
    this.#rounds?.close();
    if (outcome.usage) fill(this.#activity, tokenUsage(outcome.usage, this.readAhead));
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

/** The button that expands a member's card, which is short when there are many. */
function expander(name) {
  const onclick = ({ target }) => {
    target.ariaExpanded = target.closest(".run-card").classList.toggle("expanded");
  };
  const options = { onclick, "aria-label": `All of ${name}'s answer`, "aria-expanded": "false" };
  return h("button.quiet.expand", options, "↕");
}

function plain(wrap) {
  const pre = h("pre.wrapped");
  return { element: wrap(pre), add: (text) => pre.append(text) };
}
