// Content that the style may keep short. If it does, a button says so, and shows the rest.

import { button, h } from "../dom.js";

const sizes = new ResizeObserver((changes) => {
  const frames = new Set(changes.map(({ target }) => target.closest(".clip")));
  const states = [...frames].map((frame) => [frame, isClipped(frame)]);
  // In the next frame, since the button changes sizes that are being observed.
  requestAnimationFrame(() => {
    for (const [frame, clipped] of states) frame.classList.toggle("clipped", clipped);
  });
});

const isClipped = (frame) => frame.firstChild.offsetHeight > frame.offsetHeight + 1;

function isCutOff(element, frame) {
  const [inner, outer] = [element.getBoundingClientRect(), frame.getBoundingClientRect()];
  return isClipped(frame) && (inner.top < outer.top || inner.bottom > outer.bottom);
}

/** Returns the frame around `content`, and the button. `what` names the content. */
export function clip(content, what) {
  const frame = h(".clip", content);
  const show = (all) => {
    const text = all ? "Show less" : "Show all";
    frame.classList.toggle("whole", all);
    Object.assign(more, { textContent: text, ariaExpanded: all, ariaLabel: `${text} of ${what}` });
  };
  const toggle = () => {
    show(more.ariaExpanded !== "true");
    frame.dispatchEvent(new Event("toggle")); // as a `details` does, so that it stays in sight
    frame.parentNode.scrollIntoView({ block: "nearest" });
  };
  const more = button("", toggle, "more");
  show(false);
  const showOpened = ({ target }) => target.closest("summary") && isClipped(frame) && show(true);
  content.addEventListener("click", showOpened);
  content.addEventListener("focusin", ({ target }) => {
    if (!target.matches(":focus-visible") || !isCutOff(target, frame)) return;
    toggle();
    target.scrollIntoView({ block: "nearest" });
  });
  sizes.observe(frame);
  sizes.observe(content);
  return [frame, more];
}
