// The inbox page: the pending tool calls of all sessions.

import { approvalForm, holdButtons } from "./approval-form.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { inbox, refresh } from "./polling.js";
import { links } from "./routes.js";
import { emptyState, loading } from "./status.js";

export function inboxView(signal) {
  const list = h(".inbox", loading("the inbox"));
  const hint = "Approvals and questions from any run wait here.";
  const nothing = emptyState("Nothing needs you", hint);
  let cards = new Map(); // reused between draws, since somebody may be typing in one

  const identity = (call) => JSON.stringify({ ...call, since: null, title: null });

  async function decided(call) {
    document.querySelector("main").focus();
    await refresh();
    cards.delete(identity(call)); // a tool may ask the same again, and that needs a new form
    draw(inbox.value);
  }

  function draw(calls) {
    const cardOf = (call) => cards.get(identity(call)) ?? card(call, () => decided(call));
    cards = new Map(calls.map((call) => [identity(call), cardOf(call)]));
    const wanted = new Set(calls.length ? cards.values() : [nothing]);
    const gone = [...list.children].filter((child) => !wanted.has(child));
    for (const child of gone) child.remove();
    if (gone.length) holdButtons(list);
    for (const child of wanted) if (!child.parentNode) list.append(child);
  }

  inbox.watch(draw, signal);
  return h(".page", h("h1", "Inbox"), list);
}

function card(call, ondecided) {
  const session = h("a", { href: links.session(call.session_id) }, h("bdi", call.title || call.session_id));
  const origin = h("p.hint", `Since ${moment(call.since)}, in `, session);
  return h("article", origin, approvalForm(call.session_id, call, ondecided));
}
