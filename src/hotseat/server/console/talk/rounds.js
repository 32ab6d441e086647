// A team at work: its tasks, and its members side by side in each round.

import { fill, h, morph } from "../dom.js";
import { percent } from "../format.js";
import { nameTag } from "../names.js";

const TASK_TONES = { claimed: "pending", done: "completed", failed: "failed", released: "paused" };

export class Rounds {
  #body;
  #rounds = new Map();
  #cues = new Map(); // the round of each member's next turn: a pool's rounds overlap
  #tasks = new Map();
  #checklist = h(".tasks");
  #latest = new Map(); // each member's latest voice

  constructor(body) {
    this.#body = body;
    body.append(this.#checklist);
  }

  open(number) {
    if (!this.#rounds.has(number)) {
      const [gauge, seats] = [h("span.agreement"), h(".seats")];
      this.#rounds.set(number, { gauge, seats });
      this.#body.append(h(".round", h("h3.label", `Round ${number}`, gauge), seats));
    }
    return this.#rounds.get(number);
  }

  cue({ speaker, round }) {
    this.#cues.set(speaker, round);
  }

  seat(voice) {
    this.open(this.#cues.get(voice.name) ?? 1).seats.append(voice.element);
    this.#latest.set(voice.name, voice);
  }

  /** The voice whose turn has just ended, unless that turn had no run that we saw. */
  release(speaker) {
    const voice = this.#latest.get(speaker);
    this.#latest.delete(speaker);
    return voice;
  }

  converge({ round, score, threshold }) {
    const meter = h("span.meter", { "--fill": score, "--goal": threshold });
    const text = `${percent(score)} agreement, of ${percent(threshold)} needed`;
    fill(this.open(round).gauge, meter, text);
  }

  updateTask(task) {
    const tasks = [...this.#tasks.set(task.task_id, task).values()];
    const done = tasks.filter((one) => one.status === "done").length;
    const title = h("h3.label", `Tasks: ${done} of ${tasks.length} done`);
    morph(this.#checklist, title, h("ul", tasks.map(taskRow)));
  }

  /** A task that was claimed when the run ended is being worked on no more. */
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
