// Calling the API, and asking for the token when the server wants one.

import { byId } from "./dom.js";

const PATIENCE = 60_000; // ms; longer than the server waits for Kafka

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

/** A GET, or with a `body` a POST. Throws the server's own explanation, with the status as its `cause`. */
export async function call(path, { query = {}, body, signal } = {}) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  for (;;) {
    const token = sessionStorage.token;
    const headers = { "content-type": "application/json" };
    // A header holds bytes, and the server compares UTF-8.
    if (token) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
    const response = await fetch(`v1/${path}?${parameters}`, {
      method: body ? "POST" : "GET",
      headers,
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE), ...(signal ? [signal] : [])]),
    }).catch(() => null);
    const answer = await response?.json().catch(() => null); // a proxy's own errors are not JSON
    signal?.throwIfAborted();
    if (response?.ok && answer) return answer;
    if (response?.status !== 401) {
      const reason = answer?.error ?? "the server does not answer; check that `stream-nb serve` runs";
      throw new Error(reason, { cause: response?.status });
    }
    if (token === sessionStorage.token) await askForToken(Boolean(token));
  }
}
