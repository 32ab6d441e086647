// The direction in which a block of text is written.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/** The direction of most of an element's words, not counting code. `dir="auto"` goes by the first
 * letter alone, and so swaps the halves of an Arabic sentence that opens with a Latin name. */
export function directionOf(element) {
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
