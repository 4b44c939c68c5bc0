// Turns the offline page's whole tables and sources into the pages that `blocks.js` draws.
// Here an action is the function itself, where the widget has a key for Python to look up.
import { copyText, saveFile } from "./dom.js";
import { highlightedLine } from "./page_syntax.js";
import { pagerOf, tensorBlocks } from "./page_tensor.js";

const [CODE_PAGE, LONGEST_LINE] = [400, 2000];
const REPEATED_TYPE = /(Tensor\[[^\]]*\]) \/\* ty=\1 \*\//g; // as in `code.py`
const naturally = new Intl.Collator("en", { numeric: true }).compare;

export class PageBlocks {
  constructor(screen) {
    this.screen = screen;
    this.lang = "";
    this.states = new WeakMap();
  }

  /** What the reader did to a table, listing or tensor. */
  state(subject, fresh) {
    if (!this.states.has(subject)) this.states.set(subject, fresh());
    return this.states.get(subject);
  }

  expanded(blocks, pane) {
    const { sheet, contents } = this.screen;
    return blocks.flatMap((block) => {
      if (block.type === "rows") return this.table(block);
      if (block.type === "sources") return this.sources(contents.sources[block.kernel]);
      if (block.type === "tensor") return tensorBlocks(block, this.state(block, () => ({ at: {}, pages: [0, 0] })));
      if (block.type !== "listing") return block;
      return this.code(sheet.listing, { label: "Module text", file: "module.txt", current: pane.line ?? null }, "");
    });
  }

  sources(sources) {
    const source = sources.find(({ lang }) => lang === this.lang) ?? sources[0];
    const { lang, file, note, remark, opens_at } = source;
    const options = sources.map((one) => [one.lang, one.title]);
    const wrap = lang === this.screen.contents.dialect;
    return [
      { type: "switch", label: "Language", options, value: lang, on: (chosen) => (this.lang = chosen) },
      ...(remark ? [remark] : []),
      note ?? this.code(source, { label: "Kernel source", file, current: null, wrap, opens_at }, lang),
    ];
  }

  code(source, props, lang) {
    const { text, picks = {}, marks = {}, opens_at = 0 } = source;
    const state = this.state(source, () => ({ page: Math.floor(opens_at / CODE_PAGE), lines: text.replace(/\n+$/, "").split("\n") }));
    if (props.current !== null && props.current !== state.followed) state.page = Math.floor(props.current / CODE_PAGE);
    state.followed = props.current;
    const start = state.page * CODE_PAGE;
    const lines = state.lines.slice(start, start + CODE_PAGE);
    const clip = (line) => (line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)} …` : line);
    const onPage = (table) => Object.fromEntries(lines.map((_, i) => [start + i, table[start + i]]));
    return {
      type: "code", wrap: false, ...props, start, picks: onPage(picks), marks: onPage(marks), whole: false,
      lines: lines.map((line) => highlightedLine(props.wrap ? clip(line).replace(REPEATED_TYPE, "$1") : clip(line), lang)),
      pager: pagerOf("lines", state.page, CODE_PAGE, state.lines.length, (page) => (state.page = page), 1),
      on_fetch: (file) => (file ? saveFile(file, text) : copyText(text)),
    };
  }

  table(block) {
    const { rows, picks, size, numeric, current = this.screen.selection } = block;
    const state = this.state(rows, () => ({ page: 0, query: "", sort: null, descending: false }));
    const words = state.query.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row) => words.every((word) => rows[row].join(" ").toLowerCase().includes(word));
    const shown = [...rows.keys()].filter(matches);
    if (state.sort !== null) {
      const cell = (row) => rows[row][state.sort];
      const value = (row) => Number.parseFloat(cell(row).replaceAll(",", ""));
      const order = (a, b) => (numeric[state.sort] && value(a) - value(b)) || naturally(cell(a), cell(b));
      shown.sort((a, b) => (state.descending ? order(b, a) : order(a, b)));
    }
    const place = current ? shown.findIndex((row) => picks[row] === current) : -1;
    if (current !== state.followed && place >= 0) state.page = Math.floor(place / size);
    state.followed = current;
    const page = shown.slice(state.page * size, (state.page + 1) * size);
    return {
      ...block, type: "table", sort: state.sort, descending: state.descending,
      rows: page.map((row) => rows[row]), picks: page.map((row) => picks[row]),
      current: place < 0 ? null : place - state.page * size,
      query: rows.length > size ? state.query : null,
      pager: pagerOf("", state.page, size, shown.length, (to) => (state.page = to), 1),
      on_query: (query) => Object.assign(state, { query, page: 0 }),
      on_sort(column) {
        const again = column === state.sort;
        Object.assign(state, { sort: again && state.descending ? null : column, descending: again && !state.descending, page: 0 });
      },
    };
  }
}
