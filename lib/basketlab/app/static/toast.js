// The toast that reports the shopper's last action, with its Undo button.
import { getElement } from "./common.js";
import { describeError, getLabel, isBarcode } from "./sync.js";

const TOAST_DURATION_MS = 10000;
const VERB_BY_ACTION = { add: "Added", accept: "Added", decline: "Declined", purchase: "Ticked off", put_back: "Put back", delete: "Deleted" };

let undoCallback, timeoutId;
let messageCount = 0;

/** Show `message`, with an Undo button if `onUndo` is given. An empty `message` hides the toast. */
export function showToast(message, onUndo) {
  messageCount += 1;
  undoCallback = onUndo;
  getElement("toast-message").textContent = message;
  getElement("undo").hidden = !onUndo;
  getElement("toast").classList.toggle("idle", !message);
  clearTimeout(timeoutId);
  timeoutId = setTimeout(() => getElement("toast").classList.add("idle"), TOAST_DURATION_MS);
}

/** Show `pendingMessage`, then pass the resolved `outcome` to `onResult` unless a later toast was shown. */
async function showPendingToast(outcome, pendingMessage, onUndo, onResult) {
  showToast(pendingMessage, onUndo);
  const messageNumber = messageCount;
  const result = await outcome;
  if (messageNumber !== messageCount) return;
  if (result.hasNotice) showToast("");
  else onResult(result);
}

/** Apply `action` to `selectedProduct` on `list`, and report the outcome in the toast. */
export function applyActionWithToast(list, action, selectedProduct) {
  const existingEntry = list.findEntry(selectedProduct);
  const product = existingEntry ?? selectedProduct;
  const showDuplicateToast = (entry) => showToast(`${getLabel(entry)} is already on the list`);
  const formatSuccess = (entry) => `${VERB_BY_ACTION[action]} ${getLabel(entry)}`;
  let change;
  try {
    change = list.applyAction(action, product);
  } catch (error) {
    return showToast(`Not saved. ${describeError(error)}`);
  }
  const isAddition = VERB_BY_ACTION[action] === "Added";
  if (isAddition && existingEntry?.state === "to_buy") return showDuplicateToast(product);
  const pendingMessage = isAddition ? `Adding ${getLabel(product)}…` : formatSuccess(product);
  showPendingToast(change.outcome, pendingMessage, change.undo, (result) => {
    if (!result.isPending && !result.changed) {
      return isAddition ? showDuplicateToast(result.product) : showToast(`${getLabel(product)}: already done on another device`);
    }
    if (!isAddition) return;
    const isUnresolvedBarcode = result.isPending && isBarcode(product);
    showToast(isUnresolvedBarcode ? `Barcode ${product.name} will be looked up later` : formatSuccess(result.product ?? product), change.undo);
  });
}

function undoLastAction() {
  if (!undoCallback) return;
  if (document.activeElement === getElement("undo")) getElement("to-buy-title").focus({ preventScroll: true });
  showPendingToast(undoCallback(), "Undoing…", null, ({ isPending, changed }) => {
    if (isPending) showToast("Undone on this device");
    else showToast(changed ? "Undone" : "There was nothing to undo");
  });
}

getElement("undo").addEventListener("click", undoLastAction);
addEventListener("keydown", (event) => {
  const isEditingText = event.target.matches?.("input:not([type=checkbox])") && event.target.value;
  if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || isEditingText) return;
  event.preventDefault();
  undoLastAction();
});
