// Requests to the server, and what a window remembers across a reload.

/** Names this window to the server. A reload keeps it, and a second window has its own. */
export const thisWindow = (window.name ||= crypto.randomUUID());

/** Send a request, and return its JSON. A refusal is thrown as an Error whose message is for the user. */
export async function request(method, path, body, signal) {
  const headers = { "X-Codance-Window": thisWindow };
  if (body && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(`api/${path}`, { method, headers, body, signal }).catch(() => null);
  if (!signal?.aborted) document.getElementById("offline").hidden = Boolean(response);
  if (!response) throw new Error("The server does not answer");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(typeof answer.detail === "string" ? answer.detail : response.statusText);
  return answer;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Return the form that this window last had, if its files are still on the server, and store it as the page goes. */
export function remembered(key, current) {
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify(current())));
  return JSON.parse(sessionStorage.getItem(key));
}
