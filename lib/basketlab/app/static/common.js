// DOM and API helpers for both pages.
export const getElement = (id) => document.getElementById(id);

/** Return a new `tag` element. Strings in `children` become text nodes, never markup. */
export function createElement(tag, attributes = {}, ...children) {
  return populateNode(document.createElement(tag), attributes, children);
}

/** Set `attributes` ("on..." names are listeners) on `node`, append `children`, and return `node`. */
export function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Return the API's response. An error has `status` if a server responded, and `body` if the app did. */
export async function sendRequest(token, method, path, body, timeoutSeconds = 15) {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${encodeURI(token)}` }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutSeconds * 1000),
  });
  if (response.ok) return response;
  const json = await response.json().catch(() => null);
  const errorBody = typeof json?.error === "string" ? json : undefined;
  throw Object.assign(new Error(errorBody?.error ?? response.statusText), { status: response.status, body: errorBody });
}

/** Return the parsed body of `sendRequest(...args)`. */
export const fetchJson = async (...args) => (await sendRequest(...args)).json();
