// Offline synchronisation of one list: its cached copy, with pending changes applied optimistically.
// Each change has an idempotency key, so it can be retried after a lost response.
import { fetchJson } from "./common.js";
import * as storage from "./storage.js";

const REQUEST_TIMEOUT_SECONDS = 10;
const STATE_BY_ACTION = { add: "to_buy", accept: "to_buy", put_back: "to_buy", purchase: "purchased", delete: "deleted" };
const NON_RETRYABLE_STATUSES = [404, 409, 413, 422];
const CONFLICT_MESSAGES = {
  kept: (label) => `${label} stays on the list: someone has asked for it on another device.`,
  needed_again: (label) => `Your tick on ${label} counts. It stays on the list: someone has asked for it again.`,
  restored: (label, action) => `${label} was deleted on another device. ${action === "purchase" ? "Your tick still counts." : "It is back, because you need it."}`,
};

const createIdempotencyKey = () => Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("");

/** Return whether `a` equals `b`, ignoring whitespace, case and accents. */
const isSameText = (a, b) => !a.replace(/\s/g, "").localeCompare(b.replace(/\s/g, ""), "en", { sensitivity: "base" });

/** A `product` is free text, `{ name }`, until the server resolves it to an `item`. */
export const getProductId = (product) => product.item ?? `typed:${product.name}`;
export const getLabel = (product) => product.label ?? product.name;
export const isBarcode = (product) => !product.item && /^(\d[\s-]*){8,}$/.test(product.name);

/** Return the shopper's message for a request or storage `error`. */
export function describeError(error) {
  if (error.name === "QuotaExceededError") return "This device's storage is full.";
  if (!error.status) return "No connection.";
  if (error.status === 401) return "The server does not know this list.";
  if (error.status === 403) return "The server refuses this address.";
  return error.status === 429 ? "The server is busy." : "The server has a problem.";
}

/** The list for `token`. `onChange` is called whenever its state may have changed. */
export class SyncedList {
  #suggestionsRevision = null; // the revision for which the suggestions were fetched
  #outcomeResolvers = new Map(); // the resolver of each outcome promise, by idempotency key
  #isSyncing = false;
  isOpen = false; // whether the list is displayed; only then are suggestions fetched, and logged as offers
  syncError = null; // the error of the latest sync, or null if it succeeded
  isErased = false;

  constructor(token, onChange) {
    Object.assign(this, { token, onChange });
  }

  get isLoaded() { return Boolean(this.#cachedList); }
  get isUnauthorized() { return this.syncError?.status === 401; }
  get pendingChanges() { return storage.getPendingChanges(this.token); }
  get #cachedList() { return storage.getCachedList(this.token); }

  get name() {
    return this.pendingChanges.findLast(({ action }) => action === "rename")?.name ?? this.#cachedList?.name ?? "";
  }

  get items() {
    const items = new Map(this.#cachedList?.items.map((entry) => [entry.item, entry]));
    for (const { action, product, restores } of this.pendingChanges) {
      const state = action === "undo" ? restores : STATE_BY_ACTION[action];
      if (state) items.set(getProductId(product), { ...product, state });
    }
    const visibleItems = [...items.values()].filter(({ state }) => state !== "deleted");
    return visibleItems.sort((a, b) => getLabel(a).localeCompare(getLabel(b)));
  }

  get suggestions() {
    const lastActionByItem = new Map(this.pendingChanges.map(({ product, action }) => [product?.item, action]));
    const listedIds = new Set(this.items.map(getProductId));
    const isOpenOffer = ({ item }) => !listedIds.has(item) && (lastActionByItem.get(item) ?? "undo") === "undo";
    return this.#cachedList?.suggestions?.filter(isOpenOffer) ?? [];
  }

  /** Return the entry with the id `item` or, for free text, with the label `name`. */
  findEntry({ item, name }) {
    return this.items.find((entry) => (item ? entry.item === item : isSameText(getLabel(entry), name)));
  }

  /** Queue `action` on `product`. Return `outcome` (see `#enqueueChange`) and an `undo` function. */
  applyAction(action, product) {
    const restores = this.findEntry(product)?.state ?? "deleted";
    const key = createIdempotencyKey();
    const outcome = this.#enqueueChange({ action, product, key });
    outcome.then((result) => { product = result.product ?? product; });
    const undo = () => this.#enqueueChange({ action: "undo", product, key: createIdempotencyKey(), undoes: key, restores });
    return { outcome, undo };
  }

  setName(name) {
    this.#enqueueChange({ action: "rename", name, key: createIdempotencyKey() });
  }

  deleteLocalData() {
    this.isErased = true;
    storage.deleteList(this.token);
    this.onChange();
  }

  /** Send the pending changes in order, or fetch the list if there are none. Failures set `syncError`. */
  async sync() {
    if (this.#isSyncing || this.isErased) return;
    this.#isSyncing = true;
    try {
      if (!this.pendingChanges.length) await this.#requestList("GET", "list");
      do {
        while (this.pendingChanges.length) await this.#sendChange(this.pendingChanges[0]);
        this.onChange();
        await this.#refreshSuggestions();
      } while (this.pendingChanges.length);
      this.syncError = null;
    } catch (error) {
      // A 401 without `erased` may come from another database at the same origin, so local data is kept.
      if (error.body?.erased) this.deleteLocalData();
      this.syncError = error;
    }
    this.#isSyncing = false;
    for (const key of this.#outcomeResolvers.keys()) this.#resolveOutcome(key, { isPending: true });
    this.onChange();
  }

  /** Store and send `change`. Return a promise of `{ changed, product }`, `{ hasNotice }` or `{ isPending }`. */
  #enqueueChange(change) {
    storage.addPendingChange(this.token, { ...change, seen: this.#cachedList?.revision ?? 0, time: Date.now() });
    const outcome = new Promise((resolve) => this.#outcomeResolvers.set(change.key, resolve));
    this.onChange();
    this.sync();
    return outcome;
  }

  #resolveOutcome(key, outcome) {
    this.#outcomeResolvers.get(key)?.(outcome);
    this.#outcomeResolvers.delete(key);
  }

  /** Request a `path` whose response contains the list, cache the list, and return the response. */
  async #requestList(method, path, body) {
    const initialRevision = this.#cachedList?.revision;
    const response = await fetchJson(this.token, method, path, body, REQUEST_TIMEOUT_SECONDS);
    const { name, revision, items, suggestions } = response;
    const cachedRevision = this.#cachedList?.revision;
    // A response is stale if another tab cached a later revision during the request.
    const isStale = cachedRevision !== initialRevision && cachedRevision > revision;
    if (!isStale && !this.isErased) storage.updateCachedList(this.token, { name, revision, items, ...(suggestions && { suggestions }) });
    return response;
  }

  async #refreshSuggestions() {
    const cachedList = this.#cachedList;
    if (!this.isOpen || (this.#suggestionsRevision === cachedList?.revision && cachedList.suggestions?.length)) return;
    this.#suggestionsRevision = (await this.#requestList("POST", "list/suggestions")).revision;
  }

  async #sendChange(change) {
    try {
      if (change.action === "rename") await this.#requestList("PATCH", "list", { name: change.name });
      else this.#handleActionResponse(change, await this.#requestList("POST", "list/actions", buildRequestBody(change)));
    } catch (error) {
      // An error without `body` is from a proxy or another server, so the change stays queued.
      if (!error.body || !NON_RETRYABLE_STATUSES.includes(error.status)) throw error;
      if (change.action === "add" && error.status !== 409 && this.#convertToFreeText(change)) return;
      this.#addNotice(change, error.status === 409 ? error.message : `A change to ${change.name ?? getLabel(change.product)} could not be saved.`);
    }
    storage.removePendingChange(change);
    this.onChange();
  }

  #handleActionResponse(change, { item, items, changed, conflict, revision }) {
    const product = items.find((entry) => entry.item === item) ?? { ...change.product, item: item ?? change.product.item };
    for (const pendingChange of this.#findPendingChanges(change.product)) {
      // Advancing `seen` prevents a conflict with this device's own change, or between a purchase
      // and a duplicate add from another device.
      const isUpToDate = changed ? conflict !== "needed_again" : !conflict && pendingChange.action === "purchase";
      storage.updatePendingChange({ ...pendingChange, product, ...(isUpToDate && { seen: changed ?? revision }) });
    }
    const suggestions = this.#cachedList?.suggestions?.filter((offer) => offer.item !== item);
    if (suggestions) storage.updateCachedList(this.token, { suggestions });
    if (conflict) this.#addNotice(change, CONFLICT_MESSAGES[conflict](getLabel(product), change.action));
    else this.#resolveOutcome(change.key, { changed, product });
  }

  /** Requeue the uncatalogued product of `change` as free text. Return false if it is already free text. */
  #convertToFreeText(change) {
    const { product } = change;
    if (!product.item && !isBarcode(product)) return false;
    const name = product.item ? getLabel(product) : `Unknown barcode ${product.name}`;
    for (const pendingChange of this.#findPendingChanges(product)) {
      storage.updatePendingChange({ ...pendingChange, product: { name, category: "" } });
    }
    this.#addNotice(change, `${getLabel(product)} is not in the catalogue. It stays on the list as typed text.`);
    return true;
  }

  #findPendingChanges(product) {
    return this.pendingChanges.filter((change) => change.product && getProductId(change.product) === getProductId(product));
  }

  #addNotice(change, text) {
    storage.addNotice(this.token, text);
    this.#resolveOutcome(change.key, { hasNotice: true });
  }
}

function buildRequestBody({ action, product, key, undoes, seen, time = Date.now() }) {
  // Unlike a timestamp, `age` in seconds is independent of the device's clock offset.
  const age = Math.floor((Date.now() - time) / 1000);
  if (undoes) return { action, key, age, undoes };
  const isFreeText = !product.item || product.item.startsWith("text:");
  return { action, key, age, seen, item: product.item, text: isFreeText ? product.name : undefined };
}
