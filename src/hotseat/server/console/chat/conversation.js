// The controller of the chat view: loads one session, starts its turns, and follows them.

import { follow, get, path, post, randomId } from "../api.js";
import { approvalForm } from "../approval-form.js";
import { button, fill, h } from "../dom.js";
import { refresh, sessions } from "../polling.js";
import { links } from "../routes.js";
import { errorState, loading } from "../status.js";
import { note } from "./blocks.js";
import { Composer } from "./composer.js";
import { eventRenderer } from "./events.js";
import { ReadAhead } from "./read-ahead.js";
import { Thread } from "./thread.js";

const RESUMABLE = ["expired", "aborted", "failed", "paused"];

export class Conversation {
  thread = new Thread();
  next = h(".next"); // approvals, or the Resume button
  #ahead = new ReadAhead();
  composer = new Composer({
    onsend: (request) => this.#send(request),
    onstop: () => this.#stop(),
    onchange: () => this.#readAhead(),
    status: this.#ahead.element,
  });
  #id;
  #newId = randomId(); // chosen here, so that what is read ahead is deleted with the session
  #snapshot; // set while an earlier turn is shown
  #session;
  #busy = false; // loading the session, or following a run
  #signal;
  #onread;

  /** Without an `id`, the first prompt creates the session. `onread` gets each state of it. */
  constructor(signal, { id, snapshot }, onread) {
    [this.#signal, this.#id, this.#snapshot, this.#onread] = [signal, id, snapshot, onread];
    this.composer.open(id, signal);
    if (id) {
      this.thread.add(loading("the session"));
      this.#open().then(() => this.#readAhead());
    } else this.#readAhead();
    sessions.watch(() => this.#reloadIfChanged(), signal);
  }

  async #open() {
    this.#busy = true;
    try {
      const session = await this.#read();
      // In this order, a run that ends in between changes the session, which is then read again.
      const runs = this.#snapshot || session.finish_reason ? [] : await get("runs");
      const run = runs.find((one) => one.snapshot_id === session.snapshot_id);
      const events = await loggedEvents(run ? session.parent_id : session.snapshot_id);
      this.composer.agent = session.agent;
      this.thread.clear();
      events.forEach(eventRenderer(this.thread));
      if (run) return await this.#follow(run, session.parent_id);
      this.#becomeIdle();
    } catch (error) {
      this.#fail(error);
    }
  }

  /** Ends the busy state, and checks for changes that were ignored during it. */
  #becomeIdle() {
    this.#showNextActions();
    this.composer.draft.settle(this.#session.snapshots);
    this.#busy = false;
    this.#reloadIfChanged();
  }

  async #readAhead() {
    const { agent, files = [] } = await this.composer.draft.request().catch(() => ({}));
    if (this.#busy || !(this.#id || files.length)) return this.#ahead.stop();
    const onwarning = (text) => this.composer.draft.warn(text);
    this.#ahead.start({ agent, files, ...this.#position() }, this.#signal, onwarning);
  }

  /** Where the next turn begins. */
  #position() {
    return { session_id: this.#id || this.#newId, snapshot_id: this.#snapshot || undefined };
  }

  async #read() {
    this.#session = await get(path`sessions/${this.#snapshot || this.#id}`);
    this.#onread(this.#session);
    return this.#session;
  }

  /** Reloads the session if another tab, a command or a restarted server has changed it. */
  async #reloadIfChanged() {
    const state = (turn) => [turn?.snapshot_id, turn?.status, turn?.updated].join();
    const listed = sessions.value?.find((one) => one.session_id === this.#id);
    if (!listed || this.#busy || this.#snapshot || state(listed) === state(this.#session)) return;
    const now = await get(path`sessions/${this.#id}`).catch(() => this.#session);
    if (!this.#busy && state(now) !== state(this.#session)) this.#open();
  }

  async #send(request) {
    const run = await this.#start(request);
    this.#followOwn(run);
    return run;
  }

  async #start(fields) {
    this.#ahead.stop();
    const options = { detach: true, create: !this.#id };
    const run = await post("runs", { ...fields, ...this.#position(), ...options });
    if (!this.#id) this.thread.clear();
    [this.#id, this.#snapshot] = [run.session_id, undefined];
    if (!this.#signal.aborted) history.replaceState(null, "", links.session(this.#id));
    return run;
  }

  #stop() {
    return post(path`sessions/${this.#id}/abort`).then(refresh);
  }

  /** Follows a run that this page has started. While it was starting, a poll may have found it or
   * the session may have been loading, and each of those ends by checking for changes. */
  #followOwn(run) {
    if (this.#busy) refresh();
    else this.#follow(run, this.#session?.snapshot_id ?? null);
  }

  /** Draws a run after the thread, which ends with the turn `shown`. */
  async #follow(run, shown) {
    const render = eventRenderer(this.thread);
    let missed = false;
    this.#busy = this.composer.running = true;
    fill(this.next);
    refresh();
    try {
      const header = this.#read().catch(() => {});
      (await eventsBefore(run)).forEach(render);
      this.thread.element.lastChild?.scrollIntoView();
      missed = (await header)?.parent_id !== shown; // another client has taken a turn in between
      for await (const event of follow(run.run_id, this.#signal)) {
        missed ||= event.type === "events_missed";
        render(event);
      }
      if (this.#signal.aborted) return;
      await this.#read();
      if (missed) return this.#open();
      this.#becomeIdle();
      if (this.composer.draft.fields.files.length) this.#readAhead();
    } catch (error) {
      if (error.status === 404) return this.#open(); // the server has been restarted
      this.#fail(error);
    }
    refresh();
  }

  #showNextActions() {
    const { status, pending, finish_reason, snapshot_id, snapshots } = this.#session;
    const live = status === "pending" || status === "aborting";
    const earlier = this.#snapshot && snapshot_id !== snapshots.at(-1).snapshot_id;
    this.composer.running = live;
    if (earlier) {
      const newest = h("a", { href: links.session(this.#id) }, "Go to the newest.");
      fill(this.next, note("This is an earlier turn, so a prompt starts a branch. ", newest));
    } else if (live) {
      fill(this.next, note("This turn is running in another process."));
    } else if (pending.length) {
      const ondecided = (result) => this.#decided(result);
      fill(this.next, pending.map((call) => approvalForm(this.#id, call, ondecided)));
    } else if (RESUMABLE.includes(status) && finish_reason !== "rejected") {
      const resume = () => this.composer.attempt(() => this.#resume());
      const why = status === "expired" && note("This turn was interrupted. Nothing is lost.");
      fill(this.next, why, button("Resume", resume));
    } else fill(this.next);
  }

  async #resume() {
    this.#followOwn(await this.#start({}));
    this.composer.focus();
  }

  #decided({ run }) {
    this.#snapshot = undefined;
    this.composer.focus();
    if (run) this.#followOwn(run);
    else this.#read().then(() => this.#showNextActions(), (error) => this.#fail(error));
  }

  #fail(error) {
    if (!this.#session) this.thread.clear();
    this.#session = undefined; // so that the next poll that lists it reloads it
    this.#busy = this.composer.running = false;
    fill(this.next, errorState(error, () => this.#open()));
  }
}

const loggedEvents = (snapshot) => (snapshot ? get(path`sessions/${snapshot}/events`) : []);

/** What a live run's turn has logged up to its prompt. The run's own events supply the rest. */
async function eventsBefore(run) {
  const events = await get(path`sessions/${run.snapshot_id}/events?own=true`);
  return events.slice(0, events.findLastIndex(({ type }) => type === "prompt_given") + 1);
}
