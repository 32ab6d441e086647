// An answer's sources: a row for each quotation, which opens the passage that it was found in.

import { h } from "../dom.js";

/** Built only from what Hotseat has checked, so nothing that a model writes can add a row. */
export function sourceList(quotations) {
  const distinct = new Map(quotations.map((one) => [JSON.stringify(one), one]));
  return [h("h3.label", "Sources"), [...distinct.values()].map(source)];
}

function source({ text, found, file, place, passage: [before, quoted, after] }) {
  const where = found ? [file, place].filter(Boolean).join(", ") : "Not found in the sources";
  const status = h(`span.status.${found ? "completed" : "failed"}`, where);
  return h(
    `details.source.${found ? "found" : "missing"}`,
    h("summary", status, h("q", text)),
    found
      ? h("blockquote.passage", before, h("mark", quoted), after)
      : h("p.note", "No source has these words: ", h("q", text)),
  );
}
