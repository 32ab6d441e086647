// The form in which a prompt is written. It shows and edits a conversation's `Draft`.

import { button, fill, h, isTouchScreen } from "../dom.js";
import { bytes } from "../format.js";
import { findAgent, isTeam } from "../name-tag.js";
import { agents } from "../polling.js";
import { links } from "../routes.js";
import { serverMessage } from "../status.js";
import { draftOf } from "./draft.js";

const MAX_FILE_BYTES = 256 * 2 ** 20; // far over the server's default, and a tab's limit

export class Composer {
  draft;
  #field = h("textarea", { rows: 1, "aria-label": "Prompt", placeholder: "Ask, or give a task" });
  #agent = h("select", { "aria-label": "Agent or team" });
  #to = h("select", { "aria-label": "Member" });
  #rounds = h("input", { type: "number", min: 1, placeholder: "Rounds", "aria-label": "Rounds" });
  #chips = h(".chips");
  #problem = h("p.problem", { role: "alert" });
  #advice = h(".advice", { role: "status" });
  #send = h("button.primary", "Send");
  #stop;
  #shown = {}; // what the chips and the messages were drawn from
  #signal;
  #onsend;
  #onchange;

  /**
   * `onsend` gets the fields of a new run, and returns the run or throws. `onchange` is called when
   * the user changes the agent or the files. `status` is an element to show above the prompt.
   */
  constructor({ onsend, onstop, onchange, status }) {
    [this.#onsend, this.#onchange] = [onsend, onchange];
    this.#agent.onchange = () => this.choose(this.#agent.value);
    this.#field.oninput = () => this.draft.update({ prompt: this.#field.value });
    this.#to.onchange = () => this.draft.update({ to: this.#to.value });
    this.#rounds.oninput = () => this.draft.update({ rounds: this.#rounds.valueAsNumber || null });
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => this.#attach(picker.files).then(() => (picker.value = ""));
    this.#stop = button("Stop", () => this.attempt(onstop), "stop");
    const attach = button("Attach", () => picker.click(), "quiet");
    const choices = [this.#agent, this.#to, this.#rounds, attach, picker];
    const row = h(".row", choices, h(".grow"), this.#stop, this.#send);
    const messages = [this.#problem, this.#advice, status]; // above, so that no button moves
    this.element = h("form.composer", messages, this.#chips, this.#field, row);
    this.#listen();
    const options = agents.value.map(({ name, kind }) =>
      h("option", { value: name }, kind === "team" ? `${name} (team)` : name || "assistant"),
    );
    fill(this.#agent, options);
    this.running = false;
  }

  /** Shows the draft of a session, or of a new conversation, until `signal` is aborted. */
  open(sessionId, signal) {
    this.#signal = signal;
    this.#show(draftOf(sessionId));
    this.agent = sessionId ? null : "";
  }

  /** The agent that the conversation suggests. A draft keeps the one that it was written for.
   * It is null until a session has loaded, and the server then takes that of its last turn. */
  set agent(name) {
    const { agent } = this.draft.fields;
    if (agent === name || (!this.draft.isEmpty && findAgent(agent))) return;
    this.draft.update({ agent: name === null || findAgent(name) ? name : "", to: "", rounds: null });
  }

  choose(agent) {
    if (!findAgent(agent) || agent === this.draft.fields.agent) return;
    this.draft.update({ agent, to: "", rounds: null });
    this.#onchange();
  }

  set running(running) {
    if (!running && document.activeElement === this.#stop) this.focus();
    this.#stop.hidden = !running;
    this.#send.hidden = running;
  }

  /** Focuses the prompt, unless that would cover the conversation with a keyboard. */
  focus() {
    if (!isTouchScreen()) this.#field.focus();
  }

  /** Runs an action that the server may refuse, and shows the error if it does. */
  async attempt(action) {
    this.draft.tell({});
    this.#send.disabled = true;
    try {
      await action();
    } catch (error) {
      this.draft.tell({ error });
    }
    this.#send.disabled = false;
  }

  #submit(more) {
    if (this.#send.hidden || this.#send.disabled || this.draft.isEmpty) return;
    this.attempt(async () => {
      const next = await this.draft.send((request) => this.#onsend({ ...request, ...more }));
      if (this.#signal.aborted) return;
      this.draft.onchange = () => {};
      this.draft.moveTo(next); // what was typed while a new conversation was being created
      this.#show(next);
    });
  }

  #listen() {
    const form = this.element;
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.#field.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape" && !this.#stop.hidden) this.#stop.click();
      if (event.key !== "Enter" || event.shiftKey || isTouchScreen()) return;
      event.preventDefault();
      form.requestSubmit();
    };
    const take = (event, { files, types }) => {
      if (!files.length || (event.type === "paste" && types.includes("text/plain"))) return;
      event.preventDefault();
      this.#attach(files);
    };
    form.onpaste = (event) => take(event, event.clipboardData);
    form.ondrop = (event) => take(event, event.dataTransfer);
    form.ondragover = (event) => event.preventDefault();
  }

  #attach(files) {
    return this.attempt(async () => {
      const errors = [];
      for (const file of [...files]) {
        await base64(file).then(
          (data) => this.draft.attach(file.name, data),
          (error) => errors.push(error),
        );
      }
      this.#onchange();
      if (errors.length) throw new Error(errors.map(({ message }) => message).join("; "));
    });
  }

  #show(draft) {
    this.draft = draft;
    draft.onchange = () => this.#draw();
    this.#draw();
  }

  /** Redraws only what has changed, so that the caret and the focus stay where they are. */
  #draw() {
    const { fields, notice } = this.draft;
    const [before, now] = [this.#shown, { ...fields, notice }];
    const changed = (...names) => names.some((name) => before[name] !== now[name]);
    this.#shown = now;
    if (this.#field.value !== now.prompt) this.#field.value = now.prompt;
    if (changed("agent")) this.#drawAgent(findAgent(now.agent) ?? findAgent(""));
    if (now.agent === null) this.#agent.selectedIndex = -1;
    this.#to.value = now.to ?? "";
    if (changed("rounds", "agent")) this.#rounds.value = now.rounds ?? "";
    if (changed("files")) fill(this.#chips, now.files.map((file) => this.#chip(file)));
    if (changed("notice", "tooLong", "agent", "files")) this.#drawMessages(now);
  }

  #drawAgent({ name, kind, members }) {
    this.#agent.value = name;
    const named = members.map((member) => h("option", { value: member }, `To ${member}`));
    fill(this.#to, h("option", { value: "" }, "To all"), named);
    this.#to.hidden = this.#rounds.hidden = kind !== "team";
  }

  #chip({ id, name }) {
    const onclick = () => {
      this.draft.detach(id);
      this.#onchange();
      this.focus();
    };
    const options = { type: "button", onclick, "aria-label": `Remove ${name}` };
    return h("button.chip", options, h("bdi", name), " ×");
  }

  #drawMessages({ notice: { error, warnings = [] }, tooLong, agent, files }) {
    const deleted = error?.status === 404 && this.draft !== draftOf();
    const busy = error?.status === 429 && "The server is busy. ";
    if (deleted) fill(this.#problem, "This session has been deleted, so nothing was sent.");
    else fill(this.#problem, busy, error && serverMessage(error.message));
    const startAnew = () => {
      this.draft.moveTo(draftOf());
      location.hash = links.newChat();
    };
    const inParts = isTeam(agent)
      ? button("Read it in parts", () => this.#submit({ to: undefined, in_parts: true }), "primary")
      : h("p.note", "A team can read a long document in parts: choose one below.");
    fill(
      this.#advice,
      warnings.map((text) => h("p.warning", "Warning: ", serverMessage(text))),
      deleted && button("Move this to a new conversation", startAnew),
      tooLong && files.length > 0 && inParts,
    );
  }
}

function base64(file) {
  return new Promise((resolve, reject) => {
    if (file.size > MAX_FILE_BYTES) {
      throw new Error(`\`${file.name}\` is ${bytes(file.size)}, which is too much to attach`);
    }
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`\`${file.name}\` cannot be read`));
    reader.readAsDataURL(file);
  });
}
