// What the server holds now. Asking, unlike a stream, also finds what other processes have stored,
// and takes none of the six connections that a browser allows for all of its tabs.

import { get, pause } from "./api.js";

class Reading {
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

export const [offers, sessions, inbox, cache, trouble] = Array.from(Array(5), () => new Reading());

const PAGE = 50;
const SECONDS_OF_INBOX = 20;
let limit = PAGE;
let inboxRead = { paused: null, at: 0 };

export const hasOlderSessions = () => sessions.value?.length === limit;

export function loadOlderSessions() {
  limit += PAGE;
  refresh();
}

/** Does not wait for the next beat. For after a change of our own. */
export function refresh() {
  inboxRead.at = 0;
  return attempt(readSessions);
}

export function start() {
  repeat(2000, readSessions);
  repeat(500, async () => document.hidden || cache.set(await get("cache")));
}

async function repeat(milliseconds, read) {
  while (trouble.value?.status !== 401) {
    await attempt(read);
    await pause(milliseconds);
  }
}

async function attempt(read) {
  try {
    await read();
  } catch (error) {
    trouble.set({ status: error.status, message: error.message });
  }
}

async function readSessions() {
  if (trouble.value) offers.set(await get("agents")); // it may be back with another configuration
  sessions.set(await get(`sessions?limit=${limit}`));
  // The inbox costs the server a read of each paused session.
  const paused = JSON.stringify(sessions.value.filter((one) => one.status === "paused"));
  if (paused !== inboxRead.paused || Date.now() - inboxRead.at > SECONDS_OF_INBOX * 1000) {
    inbox.set(await get("inbox"));
    inboxRead = { paused, at: Date.now() };
  }
  trouble.set(null);
}
