// The views and the sessions. On a narrow screen, the sessions fold away behind a button.

import { button, h, morph } from "./dom.js";
import { moment } from "./format.js";
import { key } from "./key.js";
import { brand, nameTag } from "./names.js";
import * as pulse from "./pulse.js";
import { links, route } from "./routes.js";
import { loading, standing } from "./states.js";
import { themePicker } from "./theme.js";

export function rail() {
  const views = h("nav.views", { "aria-label": "Views" });
  const list = h("nav.sessions", { "aria-label": "Sessions" });
  const older = button("Show older", pulse.loadOlderSessions, "quiet");
  const unfold = (open) => toggle.setAttribute("aria-expanded", open);
  const toggle = button("Sessions", () => unfold(toggle.ariaExpanded !== "true"), "toggle");
  const draw = () => {
    const waiting = pulse.inbox.value?.length ?? 0;
    document.title = waiting ? `(${waiting}) Hotseat` : "Hotseat";
    morph(views, viewLinks(waiting));
    morph(list, sessionLinks(pulse.sessions.value));
    older.hidden = !pulse.hasOlderSessions();
  };
  const arrive = () => {
    unfold(false);
    draw();
  };
  pulse.sessions.watch(draw);
  pulse.inbox.watch(draw);
  addEventListener("hashchange", arrive);
  arrive();
  const footer = h("footer", themePicker(), button("Sign out", signOut, "quiet"));
  const drawer = h(".drawer", h("h2.label", "Sessions"), h(".scroll", list, older), footer);
  return h("header.rail", h("a", { href: links.talk() }, brand()), views, toggle, drawer);
}

function viewLinks(waiting) {
  const [current = "talk"] = route();
  const link = (view, href, ...label) =>
    h("a", { href, "aria-current": view === current && "page" }, label);
  return [
    link("talk", links.talk(), "New"),
    link("inbox", links.inbox, "Inbox", waiting && h("span.count", String(waiting))),
    link("cache", links.cache, "Cache"),
  ];
}

function sessionLinks(sessions) {
  if (!sessions) return loading("sessions");
  if (!sessions.length) return h("p.hint", "None yet. Each conversation is kept here.");
  const [view, current] = route();
  return sessions.map((session) => {
    const id = session.session_id;
    return h(
      "a",
      { href: links.session(id), "aria-current": view === "session" && id === current && "page" },
      nameTag(session.agent),
      h("time", moment(session.updated)),
      h("span.id", id),
      session.finish_reason !== "completed" && standing(session),
    );
  });
}

function signOut() {
  key.forget();
  location.reload();
}
