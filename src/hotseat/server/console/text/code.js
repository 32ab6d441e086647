// A block of code, highlighted if its language is named, with a button that copies it.

import { button, h } from "../dom.js";
import hljs from "../vendor/highlight.js";

const MAX_HIGHLIGHTED = 20_000; // characters; some grammars take quadratic time
const COPIED_FOR = 1500; // milliseconds

export function codeBlock(text, language) {
  const top = h("header", h("span", language), button("Copy", copy, "quiet"));
  return h("figure.code", top, h("pre", { tabindex: 0 }, h("code", highlighted(text, language))));
}

function highlighted(text, language) {
  if (text.length > MAX_HIGHLIGHTED || !hljs.getLanguage(language)) return text;
  return spans(hljs.highlight(text, { language })._emitter.root); // its `value` is HTML
}

function spans(node) {
  if (typeof node === "string") return node;
  const children = node.children.map(spans);
  return node.scope ? h("span", { "data-scope": node.scope.split(".")[0] }, children) : children;
}

/** Copies the code as it is now, since a block that is streaming keeps its first button. */
async function copy({ currentTarget: control }) {
  const code = control.closest(".code").querySelector("code");
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  if (!copied) getSelection().selectAllChildren(code); // plain HTTP to another machine has no clipboard
  control.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (control.textContent = "Copy"), COPIED_FOR);
}
