// The thread: a session's prompts and run cards, in order.

import { fill, h } from "../dom.js";
import { ToolCall } from "./blocks.js";

export class Thread {
  element = h(".thread");
  artifacts = new Map(); // the latest of each name
  tasks = new Map(); // of the last prompt, which a resumed run goes on with
  #calls = new Map(); // a call that pauses is finished by a later run

  clear() {
    fill(this.element);
    for (const known of [this.artifacts, this.tasks, this.#calls]) known.clear();
  }

  add(element) {
    this.element.append(element);
  }

  addCall(card, { call_id, name, arguments: values = {} }) {
    const call = new ToolCall(name, values);
    this.#calls.set(call_id, call);
    card.body.append(call.element);
    return call;
  }

  /** The tool call that an event is about. One that has not been seen is added to `card`. */
  call(card, event) {
    return this.#calls.get(event.call_id) ?? this.addCall(card, event);
  }

  /** Puts a run's card in its team's round, inside the call that it answers, or at the end. */
  place(card, callId) {
    const { parent, name, element } = card;
    if (!parent) this.add(element);
    else if (callId) this.call(parent, { call_id: callId, name }).inside.append(element);
    else if (parent.isTeam) parent.rounds.addCard(card);
    else parent.body.append(element);
  }
}
