// The entry point: signs in, lays out the page, and shows the view that the URL names.

import { account, keyInLink, rememberKey, takeKeyFromLink } from "./api-key.js";
import { get } from "./api.js";
import { cacheView } from "./cache/view.js";
import { chatView } from "./chat/view.js";
import { button, fill, h, ignoreRepeatedClicks, isTouchScreen } from "./dom.js";
import { inboxView } from "./inbox.js";
import * as polling from "./polling.js";
import { route } from "./routes.js";
import { sidebar } from "./sidebar.js";
import { signIn } from "./sign-in.js";
import { errorState, notices, serverMessage } from "./status.js";
import { applyTheme } from "./theme.js";

const VIEWS = {
  talk: (signal, agent) => chatView(signal, { agent }),
  session: (signal, id, snapshot) => chatView(signal, { id, snapshot }),
  inbox: inboxView,
  cache: cacheView,
};

async function startConsole() {
  if (!account.key) return fill(document.body, signIn(startConsole));
  try {
    account.tenant = await get("tenant");
    polling.agents.set(await get("agents"));
  } catch (error) {
    if (error.status !== 401) return fill(document.body, errorState(error, startConsole));
    return fill(document.body, signIn(startConsole, "That key is wrong. It may have been cut short."));
  }
  rememberKey();
  layOut();
  polling.start();
}

function layOut() {
  const main = h("main", { tabindex: -1 });
  const banner = h(".banner", { role: "alert" });
  const skip = button("Skip to the content", () => main.focus(), "skip");
  fill(document.body, skip, h(".layout", sidebar(), h(".content", banner, notices, main)));
  polling.connectionError.watch((error) => {
    if (error?.status === 401) location.reload();
    fill(banner, error && [serverMessage(error.message), " Trying again."]);
  });

  let viewLifetime = new AbortController();
  const show = () => {
    viewLifetime.abort();
    viewLifetime = new AbortController();
    document.querySelector("dialog")?.close(); // it is about the last view
    const [name, ...values] = route();
    const view = Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.talk;
    fill(main, view(viewLifetime.signal, ...values));
    const field = !isTouchScreen() && main.querySelector("textarea");
    (field || main).focus();
  };
  addEventListener("hashchange", show);
  show();
}

applyTheme();
ignoreRepeatedClicks();
takeKeyFromLink();
addEventListener("hashchange", () => keyInLink() !== null && location.reload());
startConsole();
