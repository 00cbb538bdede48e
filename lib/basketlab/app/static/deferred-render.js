// A control that is replaced or moved between pointerdown and pointerup receives no click event,
// so rendering is deferred while a pointer or the space bar is down.
const PRESS_TIMEOUT_MS = 5000; // a press can end without an event, as when the window loses focus

const pendingRenders = new Set();
let isPressed = false;
let timeoutId;

/** Call `render` now, or after the current press ends. */
export function scheduleRender(render) {
  if (isPressed) pendingRenders.add(render);
  else render();
}

function flushRenders() {
  isPressed = false;
  for (const render of pendingRenders) {
    pendingRenders.delete(render);
    render();
  }
}

function setPressed(isDown) {
  isPressed = isDown;
  clearTimeout(timeoutId);
  timeoutId = setTimeout(flushRenders, isDown ? PRESS_TIMEOUT_MS : 0);
}

const isControl = (node) => node.matches("button, [type=checkbox]");

addEventListener("pointerdown", ({ target }) => target.disabled || setPressed(true), true);
addEventListener("keydown", ({ key, target }) => key === " " && isControl(target) && setPressed(true), true);
for (const type of ["click", "pointercancel", "contextmenu"]) addEventListener(type, () => setPressed(false), true);
