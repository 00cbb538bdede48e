// The search box: a combobox whose last option adds the input as free text.
import { createElement, fetchJson, getElement } from "./common.js";
import { scheduleRender } from "./deferred-render.js";
import { isBarcode } from "./sync.js";

const SEARCH_TIMEOUT_SECONDS = 4;

const createFreeTextProduct = (name) => ({ name, category: "" });

/** Attach the listeners. `getCurrentList` returns the displayed list, and `onSelect` receives a product. */
export function initSearch(getCurrentList, onSelect) {
  const input = getElement("query");
  const listbox = getElement("matches");
  const errorMessage = getElement("search-error");
  let options = [];
  let activeIndex = -1;

  function renderOptions(products) {
    const activeOption = options[activeIndex];
    options = products;
    listbox.replaceChildren(...products.map((product, index) => createElement(
      "li",
      { id: `match-${index}`, role: "option", onmousedown: (event) => event.preventDefault(), onclick: () => selectProduct(product) },
      createElement("bdi", {}, product.item ? product.label : `Add “${product.name}”`),
      createElement("small", {}, product.item ? product.category : "As typed"),
    )));
    listbox.hidden = !products.length;
    input.setAttribute("aria-expanded", products.length > 0);
    setActiveIndex(activeOption ? products.findIndex(({ item }) => item === activeOption.item) : -1);
  }

  function setActiveIndex(index) {
    activeIndex = index;
    [...listbox.children].forEach((option, optionIndex) => option.setAttribute("aria-selected", optionIndex === index));
    input.setAttribute("aria-activedescendant", listbox.children[index]?.id ?? "");
    listbox.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function clearInput() {
    input.value = "";
    renderOptions([]);
  }

  function selectProduct(product) {
    clearInput();
    onSelect(product);
  }

  /** Return the matches for `text`, or none if the request fails, so that free text can be added offline. */
  function searchProducts(text) {
    return fetchJson(getCurrentList().token, "POST", "search", { text }, SEARCH_TIMEOUT_SECONDS).catch(() => ({ products: [] }));
  }

  input.addEventListener("input", async () => {
    const text = input.value.trim();
    errorMessage.textContent = "";
    if (!text) return renderOptions([]);
    setActiveIndex(-1);
    const { products, problem } = await searchProducts(text);
    scheduleRender(() => {
      const isCurrentQuery = text === input.value.trim() && document.activeElement === input;
      if (isCurrentQuery) renderOptions(problem ? products : [...products, createFreeTextProduct(text)]);
    });
  });
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") renderOptions([]);
    if (!step || !options.length) return;
    event.preventDefault();
    setActiveIndex(activeIndex < 0 && step < 0 ? options.length - 1 : (activeIndex + step + options.length) % options.length);
  });
  input.addEventListener("blur", () => renderOptions([]));
  getElement("search").addEventListener("submit", async (event) => {
    event.preventDefault();
    const text = input.value.trim();
    if (activeIndex >= 0) return selectProduct(options[activeIndex]);
    if (!text) return input.focus();
    clearInput();
    const canResolveBarcode = isBarcode(createFreeTextProduct(text)) && !getCurrentList().syncError;
    const { products: [barcodeMatch] = [], problem } = canResolveBarcode ? await searchProducts(text) : {};
    if (!problem) return onSelect(barcodeMatch ?? createFreeTextProduct(text));
    // An invalid barcode is restored for editing. The error is inline, as an on-screen keyboard covers the toast.
    input.value = `${text} ${input.value}`.trim();
    errorMessage.textContent = problem;
  });
}
