// Builds elements. A string is always text: nothing in the console parses HTML.

/** `h("a.quiet", {href}, "Text")`. Children may be nested lists, and false ones are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(options)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces an element's children, by the same rules as `h`. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** A button. If `action` returns a promise, the button ignores clicks until that has settled. */
export function button(label, action, kind = "plain") {
  const onclick = (event) => {
    const [control, result] = [event.currentTarget, action(event)];
    if (!(result instanceof Promise)) return;
    control.ariaDisabled = "true"; // unlike `disabled`, this keeps the focus
    result.finally(() => (control.ariaDisabled = null));
  };
  return h(`button.${kind}`, { type: "button", onclick }, label);
}

/** Has all buttons ignore the second click of a double-click, which may land on another button
 * that the first click put there, and any click while they are `aria-disabled`. */
export function ignoreRepeatedClicks() {
  const filter = (event) => {
    const control = event.target.closest("button");
    if (!control || (event.detail < 2 && control.ariaDisabled !== "true")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", filter, { capture: true });
}

/** Whether the main pointer is a finger, so that the keyboard is probably on the screen. */
export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Like `fill`, but keeps focus, selection and transitions. New listeners are not copied. */
export function morph(element, ...children) {
  morphChildren(element, fill(h("div"), children));
}

function morphChildren(old, fresh) {
  const [present, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  wanted.forEach((node, at) => (present[at] ? morphNode(present[at], node) : old.append(node)));
  for (const node of present.slice(wanted.length)) node.remove();
}

function morphNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) return void (old.data = fresh.data);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the CSP forbids setting the attribute
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}
