// A session's header: its name, dialogs for its turns, artifacts and changes, and Fork and Delete.

import { path, post, remove } from "../api.js";
import { button, fill, h } from "../dom.js";
import { moment } from "../format.js";
import { nameTag } from "../name-tag.js";
import { refresh, sessions } from "../polling.js";
import { links } from "../routes.js";
import { serverMessage, statusBadge } from "../status.js";
import { collapsible } from "./blocks.js";
import { changesView } from "./changes.js";
import { draftOf } from "./draft.js";
import { renameForm } from "./rename.js";

export function sessionHeader(session, signal) {
  const title = h("span.title");
  const showTitle = (text) => fill(title, (title.title = session.title = text) || "Untitled");
  showTitle(session.title);
  sessions.watch((all) => {
    const listed = all.find((one) => one.session_id === session.session_id);
    if (listed) showTitle(listed.title); // another tab may have changed it
  }, signal);
  const problem = h("p.problem", { role: "alert" });
  const attempt = (action) => () =>
    action(session).then(refresh, (error) => fill(problem, serverMessage(error.message)));
  const actions = h(
    ".actions",
    dialogButton("Turns", session.snapshots.length, () => turns(session)),
    dialogButton("Artifacts", session.artifacts.length, () => artifacts(session)),
    dialogButton("Changes", null, () => changesView(session)),
    dialogButton("Rename", null, () => renameForm(session, showTitle)),
    button("Fork", attempt(fork), "quiet"),
    button("Delete", attempt(deleteSession), "quiet"),
  );
  const about = h("p.about", nameTag(session.agent), h("span.id", session.session_id));
  return [h(".heading", h("h1", title), about), actions, problem];
}

function dialogButton(title, number, content) {
  const open = () => {
    const close = () => dialog.close();
    const onclick = ({ target }) => (target === dialog || target.closest("a")) && close();
    const top = h("header", h("h2", title), button("Close", close, "quiet"));
    const options = { "aria-label": title, onclick, onclose: () => dialog.remove() };
    const dialog = h("dialog", options, h(".dialog-body", top, content()));
    document.body.append(dialog);
    dialog.showModal();
  };
  const count = number !== null && [" ", h("span.button-count", String(number))];
  return button([title, count], open, "quiet");
}

/** The tree of turns. A first child stays in its parent's lane, and later ones are indented. */
function turns({ snapshots, snapshot_id: current, session_id: id }) {
  const children = Map.groupBy(snapshots, (turn) => turn.parent_id);
  const ids = new Set(snapshots.map((turn) => turn.snapshot_id));
  const numbers = new Map(snapshots.map((turn, at) => [turn, at + 1]));
  const stack = snapshots.filter((turn) => !ids.has(turn.parent_id)).map((turn) => [turn, 0]);
  const rows = [];
  for (stack.reverse(); stack.length; ) {
    const [turn, lane] = stack.pop();
    const href = links.session(id, turn === snapshots.at(-1) ? "" : turn.snapshot_id);
    const shown = turn.snapshot_id === current;
    const options = { href, "--lane": lane, "aria-current": shown && "true" };
    const status = statusBadge(turn);
    const title = h("strong", `Turn ${numbers.get(turn)}`);
    rows.push(h("a", options, title, nameTag(turn.agent), status, h("time", moment(turn.created))));
    const following = children.get(turn.snapshot_id) ?? [];
    stack.push(...following.map((child, at) => [child, at === 0 ? lane : lane + 1]));
  }
  return [h("p.hint", "Open a turn and send a prompt to branch from it."), h("nav.turns", rows)];
}

function artifacts(session) {
  if (!session.artifacts.length) return h("p.hint", "No tool has made one in this session.");
  return session.artifacts.map(({ name, content }) => {
    const text = h("pre.wrapped", { tabindex: 0 }, content);
    return collapsible(name, text, button("Download", () => download(name, content)));
  });
}

/** Saves an artifact as untyped bytes, so that it can never run as a page of this origin. */
function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function fork({ snapshot_id }) {
  location.hash = links.session((await post(path`sessions/${snapshot_id}/fork`)).session_id);
}

async function deleteSession({ session_id: id, title }) {
  if (!confirm(`Delete “${title || id}”, with all of its branches and artifacts?`)) return;
  await remove(path`sessions/${id}`);
  draftOf(id).discard();
  location.hash = links.newChat();
}
