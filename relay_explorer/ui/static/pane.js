// The side pane. A block whose data has not changed keeps its element.
import { h } from "./dom.js";
import { drawBlock } from "./blocks.js";

class BlockList {
  constructor(element, app) {
    Object.assign(this, { element, app, drawn: new Map() });
  }

  update(blocks) {
    const drawn = new Map();
    const fresh = [];
    for (const block of blocks) {
      let key = `${block.type}:${block.label ?? ""}`;
      while (drawn.has(key)) key += "+";
      const [old, json] = [this.drawn.get(key), JSON.stringify(block)];
      const kept = old && (old.json === json || old.element.takes?.(block));
      const element = kept ? old.element : drawBlock(block, this.app);
      if (!kept) fresh.push([element, old?.element.remember?.()]);
      drawn.set(key, { json, element });
    }
    const elements = [...drawn.values()].map(({ element }) => element);
    for (const child of [...this.element.children]) if (!elements.includes(child)) child.remove();
    elements.forEach((element, index) => {
      const there = this.element.children[index] ?? null;
      if (there !== element) this.element.insertBefore(element, there);
    });
    for (const [element, memory] of fresh) element.placed?.(memory);
    this.drawn = drawn;
  }
}

export class PaneView {
  constructor(app) {
    this.app = app;
    this.header = new BlockList(h("div", { class: "rx-header" }), app);
    this.body = new BlockList(h("div", { class: "rx-content", role: "tabpanel", tabindex: -1 }), app);
    this.tabs = h("div", { class: "rx-tabs", role: "tablist", onkeydown: (event) => this.keyed(event) });
    this.element = h("div", { class: "rx-pane" }, this.header.element, this.tabs, this.body.element);
  }

  keyed({ key, target }) {
    const next = { ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling }[key];
    next?.focus();
    next?.click();
  }

  /** Opens the next tab or the one before, and leaves the focus where it is. */
  turn(step) {
    const tabs = [...this.tabs.children];
    tabs.at((tabs.findIndex((tab) => tab.textContent === this.tab) + step) % tabs.length)?.click();
  }

  update(data) {
    const focused = this.element.contains(document.activeElement) ? document.activeElement : null;
    this.header.update(data.header);
    if (this.titles !== (this.titles = data.tabs.join())) {
      const tab = (title) => {
        const onclick = () => this.app.command("tab", title);
        return h("button", { role: "tab", "data-key": `tab ${title}`, style: `--letters:${title.length}`, onclick }, title);
      };
      this.tabs.replaceChildren(...data.tabs.map(tab));
    }
    for (const tab of this.tabs.children) {
      tab.setAttribute("aria-selected", tab.textContent === data.tab);
      tab.tabIndex = tab.textContent === data.tab ? 0 : -1;
    }
    this.body.update(data.body);
    if (this.tab !== (this.tab = data.tab)) this.body.element.scrollTop = 0;
    if (focused && !focused.isConnected) this.refocus(focused);
  }

  /** Gives the focus, and any half-typed text, to the element that took the focused one's place. */
  refocus(old) {
    const heirs = [...this.element.querySelectorAll("[data-key]:not(:disabled)")];
    const heir = heirs.find((element) => element.dataset.key === old.dataset.key);
    (heir ?? this.body.element).focus({ preventScroll: true });
    if (heir?.matches("input[type=text], input[type=search]") && old.dataset.typing) {
      heir.value = old.value;
      heir.dataset.typing = "yes";
      heir.setSelectionRange(old.selectionStart, old.selectionEnd);
    }
  }
}
