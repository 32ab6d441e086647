// The sidebar: links to views and sessions. A narrow screen hides the sessions in a drawer.

import { account, signOut } from "./api-key.js";
import { button, h, morph } from "./dom.js";
import { brand } from "./name-tag.js";
import * as polling from "./polling.js";
import { links, route } from "./routes.js";
import { sessionList } from "./session-list.js";
import { themePicker } from "./theme.js";

export function sidebar() {
  const views = h("nav.views", { "aria-label": "Views" });
  const setExpanded = (open) => toggle.setAttribute("aria-expanded", open);
  const toggle = button("Sessions", () => setExpanded(toggle.ariaExpanded !== "true"), "toggle");
  const draw = () => {
    const waiting = polling.inbox.value?.length ?? 0;
    const title = ["Hotseat", account.tenant.name].filter(Boolean).join(" · ");
    document.title = waiting ? `(${waiting}) ${title}` : title;
    morph(views, viewLinks(waiting));
  };
  const onNavigate = () => {
    setExpanded(false);
    draw();
  };
  polling.sessions.watch(draw); // a first prompt changes the route without a `hashchange`
  polling.inbox.watch(draw);
  addEventListener("hashchange", onNavigate);
  onNavigate();
  const footer = h("footer", themePicker(), button("Sign out", signOut, "quiet"));
  const onclick = ({ target }) => target.closest("a") && setExpanded(false); // even the current one
  const drawer = h(".drawer", { onclick }, sessionList(), footer);
  const home = h("a", { href: links.newChat() }, brand());
  return h("header.sidebar", home, views, toggle, tenantLine(), drawer);
}

/** Who this tab is signed in as, on a server that has tenants. */
function tenantLine() {
  const { name, shared } = account.tenant;
  return shared && h("p.tenant", name ? ["Tenant ", h("strong", name)] : "The main key's tenant");
}

function viewLinks(waiting) {
  const [current = "talk"] = route();
  const link = (view, href, ...label) =>
    h("a", { href, "aria-current": view === current && "page" }, label);
  return [
    link("talk", links.newChat(), "New"),
    link("inbox", links.inbox, "Inbox", waiting && h("span.count", String(waiting))),
    link("cache", links.cache, "Cache"),
  ];
}
