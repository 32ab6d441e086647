// The API key of this tab, and its tenant. Other tabs may be signed in with other keys.

import { tabStorage } from "./tab-storage.js";

const NAME = "hotseat.key";
const signOuts = new BroadcastChannel("hotseat.sign-out");

export const account = { key: tabStorage.get(NAME), tenant: undefined };

/** Stores the key, which the server has accepted. A new tab gets that of the tab last used. */
export function rememberKey() {
  const store = () => account.key && tabStorage.set(NAME, account.key);
  store();
  addEventListener("focus", store);
  signOuts.onmessage = ({ data }) => data === account.key && forgetKey();
}

/** Signs out every tab that has this key. */
export function signOut() {
  signOuts.postMessage(account.key);
  forgetKey();
}

function forgetKey() {
  account.key = null;
  tabStorage.remove(NAME);
  sessionStorage.setItem(NAME, ""); // or the tab would take another tab's key
  location.reload();
}

export const keyInLink = () => new URLSearchParams(location.hash.slice(1)).get("key");

/** Takes the key out of a `#key=` link, and so out of the address bar. */
export function takeKeyFromLink() {
  if (keyInLink() === null) return;
  account.key = keyInLink();
  history.replaceState(null, "", location.pathname);
}
