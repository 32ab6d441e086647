// What has been typed and attached for a conversation. The browser stores it, apart for each tenant,
// until a turn has taken it.

import { account } from "../api-key.js";
import { randomId } from "../api.js";
import { tabStorage } from "../tab-storage.js";
import { fileStore } from "./file-store.js";

const EMPTY = { prompt: "", files: [], tooLong: false };
const TOO_LONG = /tokens and the window|--in-parts/;
const NOT_STORED = "the browser has no room to store this draft, so a reload would lose it";

const drafts = new Map(); // one for each conversation, since a send may outlast its view

/** The draft of a session, or without an id that of a new conversation. */
export function draftOf(sessionId = "") {
  const name = `hotseat.draft.${JSON.stringify([account.tenant.name, sessionId])}`;
  if (!drafts.has(name)) drafts.set(name, new Draft(name));
  return drafts.get(name);
}

class Draft {
  /** The `prompt`, `files` (each an `id` and a `name`), `agent`, `to` and `rounds`. `tooLong` is
   * set if a turn refused it for its length. */
  fields = EMPTY;
  /** What there is to say about it: an `error`, or the `warnings` from reading its files. */
  notice = {};
  onchange = () => {};
  #sent = []; // `fields` that a turn may yet refuse, with the turn's `snapshot_id` once it has one
  #name;

  constructor(name) {
    this.#name = name;
    const { fields = EMPTY, sent = [] } = JSON.parse(tabStorage.get(name)) ?? {};
    [this.fields, this.#sent] = [fields, sent];
    // The page was closed before the server had answered.
    for (const one of sent) if (!one.snapshot_id) this.#takeBack(one);
  }

  get isEmpty() {
    return !this.fields.prompt.trim() && !this.fields.files.length;
  }

  update(changes) {
    this.fields = { ...this.fields, ...changes };
    try {
      const state = JSON.stringify({ fields: this.fields, sent: this.#sent });
      if (this.isEmpty && !this.#sent.length) tabStorage.remove(this.#name);
      else tabStorage.set(this.#name, state);
    } catch {
      this.notice = { error: new Error(NOT_STORED) };
    }
    this.onchange();
  }

  tell(notice) {
    this.notice = notice;
    this.onchange();
  }

  warn(text) {
    const { error, warnings = [] } = this.notice;
    if (!warnings.includes(text)) this.tell({ error, warnings: [...warnings, text] });
  }

  async attach(name, data) {
    const id = randomId();
    await fileStore.put(id, data).catch(() => this.tell({ error: new Error(NOT_STORED) }));
    this.update({ files: [...this.fields.files, { id, name }] });
  }

  detach(id) {
    this.notice = {};
    this.update({ files: this.fields.files.filter((file) => file.id !== id) });
    fileStore.remove([{ id }]);
  }

  /** The fields of a new run, with the content of the files. */
  async request() {
    const { agent, prompt, files, to, rounds } = this.fields;
    const upload = async ({ id, name }) => {
      const data = await fileStore.get(id);
      if (data !== undefined) return { name, data };
      throw new Error(`${name} was sent or removed in another tab: remove it, and attach it again`);
    };
    const uploads = await Promise.all(files.map(upload));
    return { agent, prompt, files: uploads, to: to || undefined, rounds: rounds || undefined };
  }

  /**
   * Empties the draft, and calls `start` with its request. If that throws, the draft is put back
   * before whatever has been typed since. Otherwise it moves to the session of the run that `start`
   * returns, whose draft is returned.
   */
  async send(start) {
    const [request, sent] = [this.request(), { fields: this.fields }];
    this.#sent.push(sent);
    this.update(EMPTY);
    let run;
    try {
      run = await start(await request);
    } catch (error) {
      this.#takeBack(sent, error.message);
      throw error;
    }
    const next = draftOf(run.session_id);
    this.#sent = this.#sent.filter((one) => one !== sent);
    next.#sent.push({ ...sent, snapshot_id: run.snapshot_id });
    next.notice = { warnings: run.warnings };
    next.update({});
    this.update({});
    return next;
  }

  /** Takes back what a session's turns have refused, and lets go of what they have stored. */
  settle(turns) {
    for (const sent of this.#sent) {
      const turn = turns.find((one) => one.snapshot_id === sent.snapshot_id);
      if (turn?.finish_reason === "rejected") this.#takeBack(sent, turn.error);
      else if (turn && turn.status !== "pending" && turn.status !== "aborting") {
        this.#sent = this.#sent.filter((one) => one !== sent);
        this.update({});
        fileStore.remove(sent.fields.files);
      }
    }
  }

  /** Moves the text and files to another draft, before its own. */
  moveTo(other) {
    if (other === this) return;
    other.#prepend(this.fields);
    this.update(EMPTY);
  }

  discard() {
    fileStore.remove([this, ...this.#sent].flatMap(({ fields }) => fields.files));
    this.#sent = [];
    this.update(EMPTY);
  }

  #takeBack(sent, error) {
    this.#sent = this.#sent.filter((one) => one !== sent);
    this.#prepend({ ...sent.fields, tooLong: TOO_LONG.test(error) });
  }

  #prepend(fields) {
    const prompt = [fields.prompt, this.fields.prompt].filter(Boolean).join("\n\n");
    this.update({ ...fields, prompt, files: [...fields.files, ...this.fields.files] });
  }
}
