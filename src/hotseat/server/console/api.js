// The client for the agent API. URLs are relative, so that a proxy may serve it under any path.

import { account } from "./api-key.js";

const READ_TIMEOUT = 15_000; // milliseconds; writes have none, since they may carry large files

/** A failed request. `status` is 0 if the server did not answer. An undo may have `conflicts`. */
export class ApiError extends Error {
  constructor(status, message, conflicts) {
    super(message);
    this.status = status;
    this.conflicts = conflicts;
  }
}

/** A template tag for URLs: path`sessions/${id}` escapes the id. */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export const get = (address) => call("GET", address, { signal: AbortSignal.timeout(READ_TIMEOUT) });
export const post = (address, body = {}) => call("POST", address, { body: JSON.stringify(body) });
export const patch = (address, body) => call("PATCH", address, { body: JSON.stringify(body) });
export const remove = (address) => call("DELETE", address);

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** Yields a run's events to its end, reconnecting as needed. Throws if they are gone. A hidden tab
 * hangs up until it is shown, since a browser allows all of its tabs only six connections. */
export async function* follow(runId, signal) {
  let after = -1;
  while (!signal.aborted) {
    if (document.hidden) await visibilityChange();
    const hidden = new AbortController();
    visibilityChange().then(() => hidden.abort());
    try {
      const options = { signal: AbortSignal.any([signal, hidden.signal]) };
      const response = await send("GET", path`runs/${runId}/events?after=${after}`, options);
      for await (const event of events(response)) {
        after = event.seq ?? after;
        yield event;
        if (event.type === "run_finished" && event.run_id === runId) return;
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500) throw error;
    }
    await sleep(1000);
  }
}

function visibilityChange() {
  return new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
}

/** Posts a request, and yields the events of its response. */
export async function* stream(address, body, signal) {
  yield* events(await send("POST", address, { body: JSON.stringify(body), signal }));
}

async function* events(response) {
  for await (const line of lines(response.body)) {
    if (line.startsWith("data:")) yield parse(line.slice("data:".length));
  }
}

async function call(method, address, options) {
  const response = await send(method, address, options);
  return response.status === 204 ? null : response.text().then(parse).catch(unreachable);
}

/** Parses JSON without rounding large integers, since a person may be approving one. */
function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}

async function send(method, address, options) {
  // `fetch` would refuse such a header as if the network had failed.
  if (!/^[!-~]+$/.test(account.key)) throw new ApiError(401, "the key is wrong");
  const headers = { "x-api-key": account.key };
  const request = { method, headers, ...options };
  const response = await fetch(`api/${address}`, request).catch(unreachable);
  if (response.ok) return response;
  const { error, conflicts } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error ?? `the server answered ${response.status}`, conflicts);
}

function unreachable() {
  throw new ApiError(0, "the server does not answer: see that `hotseat serve` is running");
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const parts = read.value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop();
    yield* parts;
  }
}
