// A session's header: its name, dialogs for its turns, artifacts and changes, and Fork and Delete.

import { path, post, remove } from "../api.js";
import { button, fill, h } from "../dom.js";
import { nameTag } from "../name-tag.js";
import { refresh, sessions } from "../polling.js";
import { links } from "../routes.js";
import { serverMessage } from "../status.js";
import { directed } from "../text/direction.js";
import { collapsible } from "./blocks.js";
import { changesView } from "./changes.js";
import { draftOf } from "./draft.js";
import { renameForm } from "./rename.js";
import { turnsView } from "./turns.js";

export function sessionHeader(session, signal) {
  const title = h("span.title");
  const showTitle = (text) => directed(fill(title, (title.title = session.title = text) || "Untitled"));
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
    dialogButton("Turns", session.snapshots.length, () => turnsView(session)),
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
    let pressed; // a selection that is dragged out of the dialog also ends in a click outside it
    const onpointerdown = ({ target }) => (pressed = target);
    const onclick = ({ target }) => ((target === dialog && pressed === dialog) || target.closest("a")) && close();
    const top = h("header", h("h2", title), button("Close", close, "quiet"));
    const options = { "aria-label": title, onpointerdown, onclick, onclose: () => dialog.remove() };
    const dialog = h("dialog", options, h(".dialog-body", top, content()));
    document.body.append(dialog);
    dialog.showModal();
  };
  const count = number !== null && [" ", h("span.button-count", String(number))];
  return button([title, count], open, "quiet");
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
