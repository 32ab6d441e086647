// The direction in which a block of text is written.

import { h } from "../dom.js";

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/** Gives an element the direction of its words, and returns it. */
export function directed(element) {
  element.dir = directionOf(element);
  return element;
}

/** Plain text, of which each line has its own direction. */
export function directedLines(text) {
  if (!RIGHT_TO_LEFT.test(text)) return text;
  return text.split(/(?<=\n)/).map((line) => directed(h("span.text-line", line)));
}

/** The direction of most of an element's words, not counting code. `dir="auto"` goes by the first
 * letter alone, and so swaps the halves of an Arabic sentence that opens with a Latin name. */
function directionOf(element) {
  if (!RIGHT_TO_LEFT.test(element.textContent)) return "ltr";
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let balance = 0;
  while (texts.nextNode()) {
    if (texts.currentNode.parentElement.closest("code, bdi")) continue;
    for (const word of texts.currentNode.data.split(/\s+/)) {
      if (/\p{L}/u.test(word)) balance += RIGHT_TO_LEFT.test(word) ? 1 : -1;
    }
  }
  return balance > 0 ? "rtl" : balance < 0 ? "ltr" : "auto";
}
