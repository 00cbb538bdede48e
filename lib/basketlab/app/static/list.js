// The shopper's page. The list's token is the URL fragment, which browsers do not send to the server.
import { createElement, fetchJson, getElement, sendRequest } from "./common.js";
import { scheduleRender } from "./deferred-render.js";
import { renderRows } from "./rows.js";
import { initSearch } from "./search.js";
import * as storage from "./storage.js";
import { describeError, getLabel, SyncedList } from "./sync.js";
import { applyActionWithToast, showToast } from "./toast.js";

const POLL_INTERVAL_MS = 3000;
const ERASE_TIMEOUT_SECONDS = 90;
const MAX_SUMMARY_ITEMS = 3;

const listsByToken = new Map();
let currentList; // the displayed list; undefined until the server has created the device's first list
let startupError;
let isStarting = false;

function getList(token) {
  if (!listsByToken.has(token)) listsByToken.set(token, new SyncedList(token, () => scheduleRender(renderPage)));
  return listsByToken.get(token);
}

const getTitle = ({ name }) => name || "Shopping list";
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Return a list's item count and first labels, which distinguish unnamed lists. */
function formatSummary({ items, isLoaded }) {
  if (!items.length) return isLoaded ? "Empty" : "Not loaded on this device";
  const ellipsis = items.length > MAX_SUMMARY_ITEMS ? ", …" : "";
  return `${formatCount(items.length, "item")}: ${items.slice(0, MAX_SUMMARY_ITEMS).map(getLabel).join(", ")}${ellipsis}`;
}

/** Set the `text` of element `id` only on a change, because screen readers announce every assignment. */
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function renderPage() {
  const list = currentList;
  const isNotFound = Boolean(list && (list.isErased || (list.isUnauthorized && !list.isLoaded && !list.pendingChanges.length)));
  const isListVisible = Boolean(list) && !isNotFound;
  getElement("starting").hidden = Boolean(list);
  if (startupError) setText("starting", `${describeError(startupError)} A new list needs the server. Trying again…`);
  getElement("not-found").hidden = !isNotFound;
  setText("not-found-reason", list?.isErased ? "The list has been erased." : "The link may be incomplete, or the server may be using another database.");
  getElement("shopping").hidden = getElement("rename").hidden = !isListVisible;
  getElement("open-share").disabled = !isListVisible || !list.isLoaded;
  const title = getTitle(isListVisible ? list : {});
  document.title = title;
  setText("title", title);
  renderNotices();
  if (!isListVisible) return;
  const pendingCount = list.pendingChanges.length;
  const queueStatus = pendingCount ? `${formatCount(pendingCount, "change")} to send.` : "Changes are kept.";
  setText("status", list.syncError ? `${describeError(list.syncError)} ${queueStatus}` : "");
  renderRows(list, handleAction);
}

function renderNotices() {
  const texts = storage.getNotices().map(({ token, text }) => (token === currentList?.token ? text : `${getList(token).name || "Another list"}: ${text}`));
  getElement("notices").hidden = !texts.length;
  setText("notice-texts", texts.join("\n"));
}

const handleAction = (action, product) => applyActionWithToast(currentList, action, product);

async function openList(token) {
  history.replaceState(null, "", `#${token}`);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (currentList) currentList.isOpen = false;
  const list = getList(token);
  currentList = list;
  list.isOpen = true;
  if (!list.isErased) storage.saveToken(token);
  showToast("");
  renderPage();
  await list.sync();
  const { demo } = await fetchJson(token, "GET", "about").catch(() => ({}));
  if (list === currentList) Object.assign(getElement("demo"), { textContent: demo, hidden: !demo });
}

/** Create a list on the server, and return its token. */
const createList = async () => (await fetchJson(null, "POST", "lists")).token;

/** Open the list in the URL fragment, or else the last opened one, or else a new one. */
async function loadPage() {
  if (isStarting) return;
  isStarting = true;
  try {
    openList(location.hash.slice(1) || storage.getLastOpenedToken() || (await createList()));
  } catch (error) {
    startupError = error;
    renderPage();
  }
  isStarting = false;
}

/** Refresh the current list, and send the pending changes of every list. */
function syncLists() {
  if (!currentList) return loadPage();
  currentList.sync();
  for (const list of storage.getTokens().map(getList)) if (list.pendingChanges.length) list.sync();
}

/** Return a handler that calls `task`, and shows `message` in a toast if it rejects. */
const wrapWithErrorToast = (message, task) => () => task().catch((error) => showToast(`${message} ${describeError(error)}`));

const openNewList = wrapWithErrorToast("No list was made.", async () => {
  getElement("menu").close();
  location.hash = await createList();
});

const clickHandlersById = {
  "open-share"() {
    getElement("link").value = location.href;
    getElement("local-only").hidden = !["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
    getElement("copy").textContent = "Copy link";
    getElement("share").showModal();
  },
  copy() {
    getElement("link").select();
    // navigator.clipboard is undefined over plain HTTP, as on a home network.
    if (document.execCommand("copy")) getElement("copy").textContent = "Copied";
  },
  "open-menu"() {
    getElement("stored-lists").replaceChildren(...storage.getTokens().map(getList).map((list) => createElement("li", {}, createElement(
      "a", { href: `#${list.token}`, "aria-current": list === currentList, onclick: () => getElement("menu").close() },
      createElement("bdi", {}, getTitle(list)), createElement("small", {}, formatSummary(list)),
    ))));
    getElement("list-name").value = currentList?.name ?? "";
    getElement("open-erase").hidden = !currentList || currentList.isErased || currentList.isUnauthorized;
    getElement("open-remove").hidden = !currentList || currentList.isErased || !currentList.isUnauthorized;
    getElement("menu").showModal();
  },
  "open-erase": () => showConfirmation("erase", "Erase", "Its items and its whole history go, on every device."),
  "open-remove": () => showConfirmation("remove", "Remove", "This device forgets its link, its copy and any unsent changes."),
  erase: wrapWithErrorToast("The list was not erased.", async () => {
    const list = currentList;
    await sendRequest(list.token, "DELETE", "list", undefined, ERASE_TIMEOUT_SECONDS);
    list.deleteLocalData();
    showToast("The list and its history are erased");
    getElement("replace-list").focus();
  }),
  remove() {
    currentList.deleteLocalData();
    location.replace(location.pathname);
  },
  "new-list": openNewList,
  "replace-list": openNewList,
  "dismiss-notices"() {
    storage.clearNotices();
    renderPage();
  },
};

function showConfirmation(buttonId, verb, consequence) {
  getElement("menu").close();
  setText("confirm-title", `${verb} “${getTitle(currentList)}”?`);
  setText("confirm-summary", formatSummary(currentList));
  setText("consequence", `${consequence} This cannot be undone.`);
  for (const id of ["erase", "remove"]) getElement(id).hidden = id !== buttonId;
  getElement("confirm").showModal();
}

function saveName() {
  const name = getElement("list-name").value.trim();
  if (name !== currentList.name) currentList.setName(name);
}

for (const [id, handler] of Object.entries(clickHandlersById)) getElement(id).addEventListener("click", handler);
for (const closeButton of document.querySelectorAll("[data-close]")) {
  closeButton.addEventListener("click", () => closeButton.closest("dialog").close());
}
getElement("list-name").addEventListener("change", saveName);
getElement("rename").addEventListener("submit", (event) => {
  event.preventDefault();
  saveName();
  getElement("menu").close();
});
addEventListener("hashchange", loadPage);
addEventListener("online", syncLists);
addEventListener("storage", () => scheduleRender(renderPage));
document.addEventListener("visibilitychange", syncLists);
setInterval(() => document.hidden || syncLists(), POLL_INTERVAL_MS);

initSearch(() => currentList, (product) => handleAction("add", product));
loadPage();
for (const token of storage.getTokens()) getList(token).sync(); // refreshes every cached list for offline use
// Both APIs need a secure context: HTTPS or localhost.
navigator.serviceWorker?.register("service-worker.js").catch(() => {});
navigator.storage?.persist();
