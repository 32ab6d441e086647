// A team's rounds, with its members' cards side by side, and its checklist of tasks.

import { fill, h, morph } from "../dom.js";
import { percent } from "../format.js";
import { nameTag } from "../name-tag.js";

const TASK_TONES = { claimed: "pending", done: "completed", failed: "failed", released: "paused" };

export class Rounds {
  #body;
  #rounds = new Map();
  #nextRounds = new Map(); // the round of each member's next turn: a pool's rounds overlap
  #current = 1;
  #tasks;
  #checklist = h(".tasks");
  #latest = new Map(); // each member's latest card

  /** `tasks` is a map that it keeps up to date, and that an earlier run may have begun. */
  constructor(body, tasks) {
    [this.#body, this.#tasks] = [body, tasks];
    body.append(this.#checklist);
    if (tasks.size) this.#showTasks();
  }

  start(number) {
    this.#open((this.#current = number));
  }

  #open(number) {
    if (!this.#rounds.has(number)) {
      const [gauge, members] = [h("span.agreement"), h(".members")];
      this.#rounds.set(number, { gauge, members });
      this.#body.append(h(".round", h("h3.label", `Round ${number}`, gauge), members));
    }
    return this.#rounds.get(number);
  }

  assignRound({ speaker, round }) {
    this.#nextRounds.set(speaker, round);
  }

  addCard(card) {
    this.#open(this.#nextRounds.get(card.name) ?? this.#current).members.append(card.element);
    this.#nextRounds.delete(card.name);
    this.#latest.set(card.name, card);
  }

  /** A member's latest card. There is none if the events of its run were missed. */
  cardOf(speaker) {
    return this.#latest.get(speaker);
  }

  showAgreement({ round, score, threshold }) {
    const meter = h("span.meter", { "--fill": score, "--goal": threshold });
    const text = `${percent(score)} agreement, of ${percent(threshold)} needed`;
    fill(this.#open(round).gauge, meter, text);
  }

  updateTask(task) {
    this.#tasks.set(task.task_id, task);
    this.#showTasks();
  }

  #showTasks() {
    const tasks = [...this.#tasks.values()];
    const done = tasks.filter((one) => one.status === "done").length;
    const title = h("h3.label", `Tasks: ${done} of ${tasks.length} done`);
    morph(this.#checklist, title, h("ul", tasks.map(taskRow)));
  }

  /** Shows claimed tasks as open again, since the run has ended. */
  close() {
    for (const task of this.#tasks.values()) {
      if (task.status === "claimed") this.updateTask({ ...task, status: "open" });
    }
  }
}

function taskRow({ task_id, title, status, speaker, note }) {
  return h(
    "li",
    h(`span.status.${TASK_TONES[status] ?? "idle"}`, status),
    h("span", title || task_id, note && h("small", note)),
    speaker && nameTag(speaker),
  );
}
