// The keys that work anywhere in the explorer, and the way back out to the notebook.

export function handleKeys(root, parts) {
  root.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input[type=text], input[type=search], textarea");
    if (!passedToNotebook(root, event, typing) && (typing || !shortcut(root, event, parts))) return;
    event.preventDefault();
    event.stopPropagation();
  });
  // The browser shows only the control that Tab reached, and errors appear in the status line.
  root.addEventListener("keyup", ({ key, target }) => {
    if (key === "Tab") for (const part of [root, target]) part.scrollIntoView({ block: "nearest" });
  });
}

/** JupyterLab is told to leave the explorer's keys alone, but saving and moving on must still work. */
function passedToNotebook(root, event, typing) {
  const cell = root.closest(".jp-Cell");
  const saves = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "s";
  const runs = event.shiftKey && event.key === "Enter" && !typing;
  if (!cell || !(saves || runs)) return false;
  if (runs) cell.focus();
  cell.dispatchEvent(new KeyboardEvent("keydown", event));
  return true;
}

function shortcut(root, event, { app, graph, pane, search }) {
  const key = event.key.toLowerCase();
  const modified = event.ctrlKey || event.metaKey;
  const inGraph = event.target === graph.element;
  if (app.live && modified && key === "z") app.command(event.shiftKey ? "redo" : "undo");
  else if (app.live && modified && key === "y") app.command("redo");
  else if (key === "/" || (modified && key === "f")) search.focus();
  else if ((key === "[" || key === "]") && !event.metaKey) pane.turn(key === "[" ? -1 : 1);
  else if (key === "escape" && !inGraph) graph.element.focus();
  else if (key === "escape") root.closest(".jp-Cell")?.focus();
  else if (key === "delete" && inGraph && !event.repeat) {
    // The header may still be that of the node before.
    const current = root.dataset.selection === graph.look.selection;
    if (current) pane.header.element.querySelector('[data-key="Delete"]')?.click();
  } else return false;
  return true;
}

/** A button that `update` disables or hides would drop the focus out of the explorer. */
export function keepingFocus(root, heir, update) {
  const focused = root.contains(document.activeElement) ? document.activeElement : null;
  update();
  if (focused && (focused.disabled || !focused.isConnected || focused.closest("[hidden]"))) {
    heir.focus({ preventScroll: true });
  }
}
