// What a run has cost, in a few words.

import { h } from "../dom.js";
import { count } from "../format.js";

export function receipt({ cached_tokens: reused, evaluated_tokens: read }) {
  return reused + read > 0 && h("span.receipt", `${count(reused)} reused · ${count(read)} read`);
}
