// Rendering of a list's items and suggestions.
import { createElement, getElement } from "./common.js";
import { getLabel, getProductId } from "./sync.js";

let renderedState;

/** Render `list` if it has changed. Each control calls `onAction(action, product)`. */
export function renderRows(list, onAction) {
  const { items, suggestions, isLoaded } = list;
  const serializedState = JSON.stringify([items, suggestions, isLoaded]);
  if (serializedState === renderedState) return;
  renderedState = serializedState;
  const toBuyItems = items.filter(({ state }) => state === "to_buy");
  const purchasedItems = items.filter(({ state }) => state === "purchased");
  preserveFocus(() => {
    getElement("to-buy").replaceChildren(...createCategoryGroups(toBuyItems, onAction));
    getElement("suggestions").replaceChildren(...suggestions.map((offer) => createSuggestionRow(offer, onAction)));
    getElement("bought").replaceChildren(...purchasedItems.map((entry) => createItemRow(entry, onAction)));
    getElement("to-buy-count").textContent = toBuyItems.length || "";
    getElement("ticked-count").textContent = purchasedItems.length;
    getElement("not-loaded").hidden = isLoaded;
    getElement("empty").hidden = !isLoaded || toBuyItems.length > 0;
    getElement("suggested").hidden = !suggestions.length;
    getElement("ticked").hidden = !purchasedItems.length;
  });
}

function createButton(className, text, verb, action, product, onAction) {
  // The second click of a double click is ignored, because the next row has moved under the pointer.
  const onclick = (event) => event.detail > 1 || onAction(action, product);
  const controlId = `${action} ${getProductId(product)}`;
  return createElement("button", { class: className, "aria-label": `${verb} ${getLabel(product)}`, "data-control": controlId, onclick }, text);
}

function createItemRow(entry, onAction) {
  const isPurchased = entry.state === "purchased";
  const onclick = (event) => (event.detail > 1 ? event.preventDefault() : onAction(isPurchased ? "put_back" : "purchase", entry));
  const checkbox = createElement("input", { type: "checkbox", "data-control": `${entry.state} ${getProductId(entry)}`, onclick });
  checkbox.checked = isPurchased;
  return createElement(
    "li", { class: "row" },
    createElement("label", {}, checkbox, createElement("span", { dir: "auto" }, getLabel(entry))),
    createButton("remove", "×", "Delete", "delete", entry, onAction),
  );
}

function createSuggestionRow(offer, onAction) {
  return createElement(
    "li", { class: "row" },
    createElement("span", {}, createElement("bdi", {}, getLabel(offer)), createElement("small", {}, offer.reason)),
    createButton("accept", "Add", "Add", "accept", offer, onAction),
    createButton("remove", "×", "Decline", "decline", offer, onAction),
  );
}

function createCategoryGroups(entries, onAction) {
  const categories = [...new Set(entries.map(({ category }) => category))].sort((a, b) => !a - !b || a.localeCompare(b));
  return categories.map((category) => createElement(
    "div", { class: "group" },
    createElement("h3", {}, category || "Other"),
    createElement("ul", {}, ...entries.filter((entry) => entry.category === category).map((entry) => createItemRow(entry, onAction))),
  ));
}

/** Call `render`, then restore focus to the same control or, if it was removed, to the nearest of its type. */
function preserveFocus(render) {
  const controlId = document.activeElement.dataset.control;
  const findSameTypeControls = () => [...document.querySelectorAll(`[data-control^="${controlId.split(" ")[0]} "]`)];
  const focusedIndex = controlId && findSameTypeControls().indexOf(document.activeElement);
  render();
  if (!controlId) return;
  const controls = findSameTypeControls();
  const focusTarget = controls.find((node) => node.dataset.control === controlId) ?? controls[focusedIndex] ?? controls.at(-1);
  (focusTarget ?? getElement("to-buy-title")).focus({ preventScroll: true });
}
