// The thread: a session's prompts and run cards, in order. It also draws stored transcripts.

import { fill, h } from "../dom.js";
import { isTeam } from "../name-tag.js";
import { ToolCall, collapsible, prompt, switchNote } from "./blocks.js";
import { RunCard } from "./run-card.js";

export class Thread {
  element = h(".thread");
  #calls = new Map(); // a call that pauses is finished by a later run

  clear() {
    fill(this.element);
    this.#calls.clear();
  }

  add(element) {
    this.element.append(element);
  }

  /** The tool call with this id. A new one is added to `card`. */
  call(card, id, name, values = {}) {
    if (!this.#calls.has(id)) {
      this.#calls.set(id, new ToolCall(name, values));
      card.body.append(this.#calls.get(id).element);
    }
    return this.#calls.get(id);
  }

  /** Draws a stored transcript. `agentOf` gives the agent of a snapshot, or of the newest turn. */
  showTranscript(lines, agentOf) {
    let turn = [];
    for (const line of lines) {
      turn.push(line);
      if (line.ending) this.#showTurn(turn.splice(0), agentOf(line.ending.snapshot_id));
    }
    this.#showTurn(turn, agentOf());
  }

  #showTurn(lines, agent) {
    let card;
    const currentCard = () => {
      if (!card) this.add((card = new RunCard(agent)).element);
      return card;
    };
    for (const line of lines.map(withoutNulls)) {
      const { asked, message = asked, answer, ending } = line;
      if (answer) addAnswerCard(currentCard().rounds, answer);
      else if (line.switch) currentCard().body.append(switchNote(line.switch));
      else if (line.quotations) currentCard().showSources(line.quotations);
      else if (ending) currentCard().end(ending);
      else if (message.role === "assistant") this.#showReply(currentCard(), message);
      else if (message.role === "tool") {
        this.call(currentCard(), message.call_id, "tool").finish(message.ok, message.content);
      } else if (asked && message.role === "user") {
        this.add(storedPrompt(message));
        card = undefined;
      } else {
        if (line.sent_back) card?.foldAway("text");
        const title = message.role === "system" ? "Instructions" : "Told to the model";
        (card?.body ?? this.element).append(collapsible(title, h("pre.wrapped", message.content)));
      }
    }
  }

  #showReply(card, { reasoning, content, calls }) {
    card.startReply();
    if (reasoning) card.addReasoning(reasoning);
    if (content) card.addText(content);
    for (const call of calls) this.call(card, call.id, call.name, call.arguments);
  }

  /** Puts a run's card in its team's round, inside the call that it answers, or at the end. */
  place(card, parent, callId) {
    if (!parent) this.add(card.element);
    else if (callId) this.call(parent, callId, card.name).inside.append(card.element);
    else if (isTeam(parent.name)) parent.rounds.addCard(card);
    else parent.body.append(card.element);
  }
}

/** Adds a finished card for a member's answer whose run was not seen. */
export function addAnswerCard(rounds, answer) {
  const card = new RunCard(answer.speaker);
  rounds.assignRound(answer);
  rounds.addCard(card);
  rounds.takeCard(answer.speaker);
  if (answer.text) card.addText(answer.text);
  card.addLabels(answer.metadata ?? {});
  card.end({ finish_reason: "completed", ...answer });
}

/** A stored prompt. Its attachments end at the first breakpoint, counted in code points. */
function storedPrompt({ content, breakpoints: [end] }) {
  if (!end) return prompt(content);
  const attached = [...content].slice(0, end).join("");
  return prompt(content.slice(attached.length).trim(), attached);
}

const withoutNulls = (line) => Object.fromEntries(Object.entries(line).filter(([, v]) => v));
