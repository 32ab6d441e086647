// Polls the server, and holds its latest state for the views to watch.
//
// Polling, unlike a stream, also finds what other processes have stored, and holds none of the six
// connections that a browser allows for all of its tabs.

import { get, sleep } from "./api.js";

/** A value that calls its listeners when it changes. */
class Observable {
  value;
  #listeners = new Set();

  /** Calls `listener` with the value, now and at each change, until `signal` is aborted. */
  watch(listener, signal) {
    this.#listeners.add(listener);
    signal?.addEventListener("abort", () => this.#listeners.delete(listener));
    if (this.value !== undefined) listener(this.value);
  }

  set(value) {
    if (JSON.stringify(value) === JSON.stringify(this.value)) return;
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }
}

export const agents = new Observable(); // and teams
export const sessions = new Observable();
export const inbox = new Observable();
export const cache = new Observable();
export const connectionError = new Observable(); // null while the server answers

const PAGE_SIZE = 50;
const INBOX_MAX_AGE_SECONDS = 20;
let limit = PAGE_SIZE;
let inboxRead = { paused: null, at: 0 };

export const hasOlderSessions = () => sessions.value?.length === limit;

export function loadOlderSessions() {
  limit += PAGE_SIZE;
  refresh();
}

/** Polls the sessions and the inbox at once. Call it after changing something. */
export function refresh() {
  inboxRead.at = 0;
  return attempt(readSessions);
}

export function start() {
  poll(2000, readSessions);
  // A hidden tab's timers may run only once a minute.
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  poll(500, async () => document.hidden || cache.set(await get("cache")));
}

async function poll(milliseconds, read) {
  while (connectionError.value?.status !== 401) {
    await attempt(read);
    await sleep(milliseconds);
  }
}

async function attempt(read) {
  try {
    await read();
  } catch (error) {
    connectionError.set({ status: error.status, message: error.message });
  }
}

async function readSessions() {
  // After an outage, the server may be back with another configuration.
  if (connectionError.value) agents.set(await get("agents"));
  sessions.set(await get(`sessions?limit=${limit}`));
  // The inbox costs the server a read of each paused session.
  const inInbox = new Set(inbox.value?.map((call) => call.session_id));
  const waits = (one) => one.status === "paused" || inInbox.has(one.session_id);
  const paused = JSON.stringify(sessions.value.filter(waits));
  if (paused !== inboxRead.paused || Date.now() - inboxRead.at > INBOX_MAX_AGE_SECONDS * 1000) {
    inbox.set(await get("inbox"));
    inboxRead = { paused, at: Date.now() };
  }
  connectionError.set(null);
}
