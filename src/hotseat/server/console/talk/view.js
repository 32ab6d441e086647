// A conversation, with the cache beside it where there is room.

import { cachePanel } from "../cache/view.js";
import { fill, h } from "../dom.js";
import { nameTag } from "../names.js";
import { offers } from "../pulse.js";
import { Conversation } from "./conversation.js";
import { heading } from "./details.js";

const NEAR_THE_END = 80; // pixels

export function talkView(signal, { id, snapshot, agent }) {
  const top = h("header.heading");
  const show = (session) => fill(top, heading(session));
  const { thread, next, composer } = new Conversation(signal, { id, snapshot }, show);
  if (!id) {
    composer.agent = agent ?? "";
    thread.add(welcome(composer));
  }
  const scroller = followingItsEnd(h(".column", thread.element, next), signal, Boolean(id));
  return h(".talk", h(".conversation", top, scroller, composer.element), cachePanel(signal));
}

function welcome(composer) {
  const cards = offers.value.map(({ name, kind, description, model, members }) => {
    const onclick = () => {
      composer.agent = name;
      composer.focus();
    };
    const about = kind === "team" ? `A team: ${members.join(", ")}` : `Model: ${model}`;
    return h("button.offer", { onclick }, nameTag(name), h("small", description || about));
  });
  return h(".welcome", h("h1", "Who takes the seat?"), h(".offers", cards));
}

/** Scrolls with its content as that grows, unless the reader has scrolled up. */
function followingItsEnd(content, signal, following) {
  let last = 0;
  const onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) following = true;
    else if (scrollTop < last) following = false;
    last = scrollTop;
  };
  const ontoggle = () => (following = false); // what has been unfolded must stay in sight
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
