// Search by op, id, layer and shape. It runs here, so it works while a cell does.
import { h, icon } from "./dom.js";
import { chooseCard } from "./input.js";

const LISTED_HITS = 9;

/** "(1, 64, 56)", "1x64x56" and "1×64×56" are one shape. */
function normalised(text) {
  return text.toLowerCase().replace(/(?<=[\d?])\s*[x,]\s*(?=[\d?])/g, "×").replace(/[(),]/g, " ");
}

function entries(world) {
  const found = [];
  const add = (card, ref, name, ...about) => {
    const detail = about.filter(Boolean).join(" · ");
    found.push({ card, ref, name, detail, text: normalised(`${ref} ; ${name} ; ${detail}`) });
  };
  for (const card of world.cards) {
    if (card.form === "stub") continue;
    add(card, card.pick, card.title, card.layer, card.shape, card.flag);
    for (const [ref, , name, detail] of card.rows) if (ref) add(card, ref, name, detail);
    for (const ref of card.members) add(card, ref, "", `in ${card.title}`);
  }
  for (const box of world.boxes.values()) add(null, box.pick || box.id, box.title, box.kind);
  return found;
}

export function searchBox(app, graph) {
  let [hits, at, indexed] = [[], -1, null];
  const list = h("div", { class: "rx-hits", role: "listbox", id: `rx-hits-${app.name}` });
  const count = h("span", { class: "rx-count", role: "status" });
  const input = h("input", {
    type: "search", placeholder: "op, id, layer, shape", "aria-label": "Search", spellcheck: "false",
    "aria-controls": list.id, oninput: refresh, onkeydown: keyed,
  });

  function refresh() {
    const words = normalised(input.value).split(/\s+/).filter(Boolean);
    if (!words.length && !hits.length) return void draw();
    if (indexed?.world !== graph.world) indexed = { world: graph.world, all: entries(graph.world) };
    const typed = input.value.trim();
    const matching = words.length ? indexed.all.filter(({ text }) => words.every((w) => text.includes(w))) : [];
    const exact = ({ ref }) => ref === typed || ref === `%${typed}`;
    hits = [...matching.filter(exact), ...matching.filter((one) => !exact(one))];
    at = -1;
    graph.repaint({ matches: new Set(hits.map(({ card }) => card).filter(Boolean)) });
    draw();
  }

  function draw() {
    const total = hits.length.toLocaleString();
    count.textContent = !input.value.trim() ? "" : at < 0 ? total : `${at + 1}/${total}`;
    const first = Math.max(at - LISTED_HITS + 2, 0);
    const option = ({ ref, name, detail }, offset) => {
      const onpointerdown = (event) => (event.preventDefault(), go(first + offset), graph.element.focus());
      const props = { role: "option", "aria-selected": String(first + offset === at), onpointerdown };
      const id = /^(step|layer):/.test(ref) ? "" : ref;
      return h("div", props, h("b", {}, name), h("code", {}, id), h("span", {}, detail));
    };
    list.replaceChildren(...hits.slice(first, first + LISTED_HITS).map(option));
  }

  function go(index) {
    at = (index + hits.length) % hits.length;
    const { card, ref } = hits[at];
    if (card) chooseCard(graph, card, ref);
    else app.select(ref);
    draw();
  }

  function keyed(event) {
    const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      input.value = "";
      refresh();
      graph.element.focus();
    } else if (step && hits.length) go(at < 0 && step < 0 ? -1 : at + step);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  const element = h("div", { class: "rx-search" }, icon("search"), input, count, list);
  return { element, refresh, focus: () => (input.focus(), input.select()) };
}
