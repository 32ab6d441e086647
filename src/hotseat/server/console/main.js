// Signs in, lays out the page, and shows the view that the address names.

import { get } from "./api.js";
import { cacheView } from "./cache/view.js";
import { button, fill, h } from "./dom.js";
import { inboxView } from "./inbox.js";
import { key, takeKeyFromLink } from "./key.js";
import * as pulse from "./pulse.js";
import { rail } from "./rail.js";
import { route } from "./routes.js";
import { signIn } from "./signin.js";
import { failure, sentence } from "./states.js";
import { talkView } from "./talk/view.js";
import { applyTheme } from "./theme.js";

const VIEWS = {
  talk: (signal, agent) => talkView(signal, { agent }),
  session: (signal, id, snapshot) => talkView(signal, { id, snapshot }),
  inbox: inboxView,
  cache: cacheView,
};

async function enter() {
  if (!key.get()) return fill(document.body, signIn(enter));
  try {
    pulse.offers.set(await get("agents"));
  } catch (error) {
    const wrong = error.status === 401;
    return fill(document.body, wrong ? signIn(enter, "That key is wrong.") : failure(error, enter));
  }
  layOut();
  pulse.start();
}

function layOut() {
  const main = h("main", { tabindex: -1 });
  const banner = h(".banner", { role: "alert" });
  const skip = button("Skip to the content", () => main.focus(), "skip");
  fill(document.body, skip, h(".shell", rail(), h(".stage", banner, main)));
  pulse.trouble.watch((trouble) => {
    if (trouble?.status === 401) location.reload();
    fill(banner, trouble && [sentence(trouble.message), " Trying again."]);
  });

  let leaving = new AbortController();
  const show = () => {
    leaving.abort();
    leaving = new AbortController();
    const [name, ...values] = route();
    const view = Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.talk;
    fill(main, view(leaving.signal, ...values));
    const field = matchMedia("(pointer: fine)").matches && main.querySelector("textarea");
    (field || main).focus();
  };
  addEventListener("hashchange", show);
  show();
}

applyTheme();
takeKeyFromLink();
addEventListener("hashchange", () => takeKeyFromLink() && location.reload());
enter();
