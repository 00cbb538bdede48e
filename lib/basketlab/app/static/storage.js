// Persistent state: list tokens, a cached copy of each list, pending changes and unread notices.
// Every access reads localStorage, because another tab may have written to it.
const readJson = (key, defaultValue) => JSON.parse(localStorage.getItem(key)) ?? defaultValue;
const writeJson = (key, value) => localStorage.setItem(key, JSON.stringify(value));
const getPendingKeys = (token) => Object.keys(localStorage).filter((key) => key.startsWith(`unsent:${token}:`)).sort();

/** Return the stored lists' tokens, in the order in which they were first opened. */
export const getTokens = () => readJson("lists", []).map(({ token }) => token);
export const getLastOpenedToken = () => readJson("last-opened") ?? getTokens()[0];

/** Store `token`, and mark it as the last opened. */
export function saveToken(token) {
  if (!getTokens().includes(token)) writeJson("lists", [...readJson("lists", []), { token }]);
  writeJson("last-opened", token);
}

/** Delete everything that is stored for `token`. */
export function deleteList(token) {
  writeJson("lists", readJson("lists", []).filter((entry) => entry.token !== token));
  writeJson("notices", getNotices().filter((notice) => notice.token !== token));
  for (const key of [`copy:${token}`, ...getPendingKeys(token)]) localStorage.removeItem(key);
  if (readJson("last-opened") === token) localStorage.removeItem("last-opened");
}

/** Return the server's latest version of the list for `token`, or undefined if it was never fetched. */
export const getCachedList = (token) => readJson(`copy:${token}`);
export const updateCachedList = (token, fields) => writeJson(`copy:${token}`, { ...getCachedList(token), ...fields });

/** Return the queue for `token`, oldest first. Each change has its own storage key, so tabs cannot overwrite each other's. */
export const getPendingChanges = (token) => getPendingKeys(token).map((key) => ({ ...readJson(key), storedAs: key }));
export const updatePendingChange = (change) => writeJson(change.storedAs, change);
export const removePendingChange = (change) => localStorage.removeItem(change.storedAs);

export function addPendingChange(token, change) {
  const lastSequenceNumber = Number(getPendingKeys(token).at(-1)?.split(":").at(-2) ?? 0);
  const sequenceNumber = String(lastSequenceNumber + 1).padStart(13, "0");
  writeJson(`unsent:${token}:${sequenceNumber}:${change.key}`, change);
}

export const getNotices = () => readJson("notices", []);
export const addNotice = (token, text) => writeJson("notices", [...getNotices(), { token, text }]);
export const clearNotices = () => localStorage.removeItem("notices");
