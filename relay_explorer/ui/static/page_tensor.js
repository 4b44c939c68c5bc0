// The values of a constant on a page that has its weights. Each is a .npy file in base64.
import { saveFile } from "./dom.js";

const [VALUE_ROWS, VALUE_COLUMNS] = [8, 5];
const ARRAYS = {
  b1: Uint8Array, u1: Uint8Array, i1: Int8Array, u2: Uint16Array, i2: Int16Array, u4: Uint32Array, i4: Int32Array,
  u8: BigUint64Array, i8: BigInt64Array, f2: Uint16Array, f4: Float32Array, f8: Float64Array,
};

export function packedBytes(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

/** `first` is what the first item is called: 0 for an index, 1 for a line or a row. */
export function pagerOf(label, page, size, total, on, first) {
  if (total <= size) return null;
  const [from, to] = [page * size, Math.min((page + 1) * size, total) - 1].map((n) => (n + first).toLocaleString("en"));
  const text = `${label} ${from}–${to} of ${total.toLocaleString("en")}`.trim();
  return { type: "pager", label, page, pages: Math.ceil(total / size), text, on };
}

function fromHalf(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const size = exponent === 31 ? (fraction ? NaN : Infinity) : (fraction + (exponent && 1024)) * 2 ** ((exponent || 1) - 25);
  return bits >> 15 ? -size : size;
}

function readTensor(id) {
  const bytes = packedBytes(id);
  const start = 10 + bytes[8] + 256 * bytes[9];
  const [, kind] = /'descr': '.(\w+)'/.exec(new TextDecoder().decode(bytes.subarray(10, start)));
  const stored = ARRAYS[kind] && new ARRAYS[kind](bytes.buffer, start);
  const values = kind === "f2" ? Float32Array.from(stored, fromHalf) : stored;
  const scale = values?.reduce((most, x) => (Number.isFinite(Number(x)) ? Math.max(most, Math.abs(Number(x))) : most), 0);
  return { bytes, kind, values, scale };
}

/** The fewest digits that give the value back. */
function exactText(value, kind) {
  if (kind === "b1") return value ? "True" : "False";
  for (let digits = 1; kind[0] === "f" && kind !== "f8" && digits < 10; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

export function tensorBlocks({ id, shape, file }, state) {
  const { bytes, kind, values, scale } = (state.tensor ??= readTensor(id));
  const download = { type: "button", label: "Download .npy", tone: "plain", file, on: () => saveFile(file, bytes) };
  if (!values) return [download];
  const long = [...shape.keys()].filter((axis) => shape[axis] > 1);
  const [axes, sliced] = [long.slice(-2), long.slice(0, -2)];
  const [height = 1, width = 1] = axes.map((axis) => shape[axis]);
  const plane = sliced.reduce((index, axis) => index * shape[axis] + (state.at[axis] ?? 0), 0) * height * width;
  const start = [state.pages[0] * VALUE_ROWS, state.pages[1] * VALUE_COLUMNS];
  const span = (from, count, total) => Array.from({ length: Math.min(count, total - from) }, (_, i) => from + i);
  const grid = (text) =>
    span(start[0], VALUE_ROWS, height).map((i) => span(start[1], VALUE_COLUMNS, width).map((j) => text(values[plane + i * width + j])));
  const where = shape.map((_, axis) => (axes.includes(axis) ? ":" : (state.at[axis] ?? 0))).join(", ");
  const slider = (axis) => ({
    type: "slider", label: `axis ${axis}`, value: state.at[axis] ?? 0, low: 0, high: shape[axis] - 1, id,
    on: (index) => (state.at[axis] = index),
  });
  return [
    { type: "heading", text: shape.length ? `Values [${where}]` : "Value" },
    ...sliced.map(slider),
    {
      type: "values", label: "values", start, id,
      cells: grid((x) => (kind[0] === "f" ? String(Number(x.toPrecision(4))) : exactText(x, kind))),
      exact: grid((x) => exactText(x, kind)),
      levels: grid((x) => (Number.isFinite(Number(x)) ? Math.round((100 * Number(x)) / (scale || 1)) : 999)),
      pagers: [
        pagerOf("rows", state.pages[0], VALUE_ROWS, height, (page) => (state.pages[0] = page), 0),
        pagerOf("columns", state.pages[1], VALUE_COLUMNS, width, (page) => (state.pages[1] = page), 0),
      ],
    },
    download,
  ];
}
