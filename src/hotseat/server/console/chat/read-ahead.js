// Has the server read a session and its draft's files while the prompt is being written.

import { stream } from "../api.js";
import { fill, h } from "../dom.js";
import { count, percent } from "../format.js";

export class ReadAhead {
  element = h("span.hint", { role: "status" });
  #current;

  /** Replaces what is being read. Errors are not shown, since a run would report the same. */
  async start(request, signal, onwarning) {
    this.stop();
    const { signal: stopped } = (this.#current = new AbortController());
    const what = request.files.map(({ name }) => name).join(", ") || "this conversation";
    try {
      for await (const event of stream("warm", request, AbortSignal.any([signal, stopped]))) {
        if (stopped.aborted) return;
        if (event.type === "run_warned") onwarning(event.text);
        else fill(this.element, describe(event, what));
      }
    } catch {
      if (!stopped.aborted) fill(this.element);
    }
  }

  /** The server keeps what it has read. */
  stop() {
    this.#current?.abort();
    fill(this.element);
  }
}

function describe({ type, processed, total, usage }, what) {
  if (type === "prompt_progress") {
    const share = `${percent(processed / total)} of ${count(total)} tokens`;
    return processed < total && ["Reading ", h("bdi", what), ` ahead: ${share}`];
  }
  const read = type === "run_finished" && usage.evaluated_tokens;
  return read > 0 && [`${count(read)} tokens read ahead, for `, h("bdi", what)];
}
