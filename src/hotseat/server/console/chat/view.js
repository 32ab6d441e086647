// The chat view: a conversation, with the cache panel beside it where there is room.

import { cachePanel } from "../cache/view.js";
import { fill, h } from "../dom.js";
import { nameTag } from "../name-tag.js";
import { agents } from "../polling.js";
import { Conversation } from "./conversation.js";
import { sessionHeader } from "./session-header.js";

const BOTTOM_MARGIN = 80; // pixels

export function chatView(signal, { id, snapshot, agent }) {
  const top = h("header.session-header");
  let headerLifetime;
  const show = (session) => {
    headerLifetime?.abort();
    headerLifetime = new AbortController();
    fill(top, sessionHeader(session, AbortSignal.any([signal, headerLifetime.signal])));
  };
  const { thread, next, composer } = new Conversation(signal, { id, snapshot }, show);
  if (!id) {
    if (agent) composer.choose(agent);
    thread.add(welcome(composer));
  }
  const scroller = autoScroller(h(".column", thread.element, next), signal, Boolean(id));
  return h(".chat", h(".conversation", top, scroller, composer.element), cachePanel(signal));
}

function welcome(composer) {
  const cards = agents.value.map(({ name, kind, description, model, members }) => {
    const onclick = () => {
      composer.choose(name);
      composer.focus();
    };
    const about = kind === "team" ? `A team: ${members.join(", ")}` : `Model: ${model}`;
    return h("button.agent-card", { onclick }, nameTag(name), h("small", description || about));
  });
  return h(".welcome", h("h1", "Who takes the seat?"), h(".agent-cards", cards));
}

/** A container that scrolls to the end as its content grows, unless the reader scrolled up. */
function autoScroller(content, signal, following) {
  let last = 0;
  const onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < BOTTOM_MARGIN) following = true;
    else if (scrollTop < last) following = false;
    last = scrollTop;
  };
  const ontoggle = () => (following = false); // what was just expanded must stay in sight
  const scroller = h(".scroll", { onscroll }, content);
  content.addEventListener("toggle", ontoggle, { capture: true });
  const observer = new ResizeObserver(() => {
    const fits = scroller.scrollHeight <= scroller.clientHeight;
    if (following || fits) scroller.scrollTop = scroller.scrollHeight;
    following ||= fits;
  });
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
  return scroller;
}
