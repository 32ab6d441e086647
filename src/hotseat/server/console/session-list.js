// The sidebar's list of sessions, and the field that searches them.

import { get, path } from "./api.js";
import { button, h, morph } from "./dom.js";
import { moment } from "./format.js";
import { nameTag } from "./name-tag.js";
import * as polling from "./polling.js";
import { links, route } from "./routes.js";
import { loading, serverMessage, statusBadge } from "./status.js";
import { directed } from "./text/direction.js";

const SEARCH_DELAY = 150; // milliseconds after the last key
const MAX_FOUND = 50;

export function sessionList() {
  const list = h("nav.sessions", { "aria-label": "Sessions" });
  const older = button("Show older", polling.loadOlderSessions, "quiet");
  const label = "Search sessions";
  const field = h("input.search", { type: "search", placeholder: label, "aria-label": label });
  let found; // the search's `sessions` or `error`
  let timer;

  function draw() {
    older.hidden = Boolean(found) || !polling.hasOlderSessions();
    if (found?.error) morph(list, h("p.problem", serverMessage(found.error.message)));
    else if (found) morph(list, results(found.sessions));
    else morph(list, newest(polling.sessions.value));
  }

  async function search() {
    const words = field.value.trim();
    const outcome = words && (await find(words));
    if (words !== field.value.trim()) return;
    found = outcome;
    draw();
  }

  field.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, SEARCH_DELAY);
  };
  polling.sessions.watch(search);
  addEventListener("hashchange", draw);
  draw();
  return [field, h(".scroll", list, older)];
}

function find(words) {
  const request = get(path`sessions?search=${words.toWellFormed()}&limit=${MAX_FOUND}`);
  return request.then((sessions) => ({ sessions }), (error) => ({ error }));
}

function newest(sessions) {
  if (!sessions) return loading("sessions");
  if (!sessions.length) return h("p.hint", "None yet. Each conversation is kept here.");
  return sessions.map(row);
}

function results(sessions) {
  if (!sessions.length) return h("p.hint", "No session has those words.");
  const more = sessions.length === MAX_FOUND && h("p.hint", "There may be more. Add a word.");
  return [sessions.map(row), more];
}

function row(session) {
  const [view, current] = route();
  const { session_id: id, title, excerpt } = session;
  const words = excerpt?.map(({ text, matches }) => (matches ? h("mark", text) : text));
  return h(
    "a",
    { href: links.session(id), "aria-current": view === "session" && id === current && "page" },
    directed(h("span.title", { title }, title || id)),
    words && directed(h("small.match", words)),
    nameTag(session.agent),
    session.finish_reason !== "completed" && statusBadge(session),
    h("time", moment(session.updated)),
  );
}
