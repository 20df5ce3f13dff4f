// Calling the API, and asking for the token when the server wants one.

import { byId } from "./dom.js";

let signingIn = null;

function askForToken(refused) {
  signingIn ??= new Promise((resolve) => {
    const dialog = byId("sign-in");
    byId("wrong-token").hidden = !refused;
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.token = byId("token").value.trim();
      event.target.reset();
      dialog.close();
    };
    dialog.onclose = () => resolve((signingIn = null));
    dialog.showModal();
  });
  return signingIn;
}

/** A GET, or with a body a POST. Throws the server's own explanation. */
export async function call(path, query = {}, body = undefined) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  for (;;) {
    const token = sessionStorage.token;
    const headers = { "content-type": "application/json" };
    // A header holds bytes, and the server compares UTF-8.
    if (token) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
    const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) };
    const response = await fetch(`v1/${path}?${parameters}`, request).catch(() => {
      throw new Error("the server does not answer; check that `stream-nb serve` runs");
    });
    if (response.ok) return response.json();
    if (response.status !== 401) throw new Error((await response.json()).error, { cause: response.status });
    if (token === sessionStorage.token) await askForToken(Boolean(token));
  }
}
