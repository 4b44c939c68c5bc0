// Bars, intervals and heat maps.
import { h, s } from "./dom.js";

const NOT_FINITE = 999;

/** Blue below zero and orange above, fading into the background, so it suits both themes. */
export function heatColour(level, strength = 1) {
  if (level === NOT_FINITE) return `rgb(214 40 190 / ${strength})`;
  const opacity = (Math.abs(level) / 100) ** 0.75 * strength;
  return `rgb(${level < 0 ? "42 122 222" : "232 112 20"} / ${opacity.toFixed(3)})`;
}

function figure(title, picture, ends, middle = title) {
  const caption = h("figcaption", {}, h("span", {}, ends[0]), h("span", {}, middle), h("span", {}, ends[1]));
  return h("figure", { class: "rx-chart", "aria-label": title || null }, picture, caption);
}

function plot(height, shapes) {
  return s("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", height }, shapes);
}

function clickable(pick, select) {
  return pick ? { "data-pick": pick, onclick: () => select(pick) } : {};
}

export function barsBlock({ values, labels, ends, picks, current, title }, { select }) {
  const most = values.reduce((a, b) => Math.max(a, b), 0) || 1;
  const width = 100 / values.length;
  const bars = values.map((value, index) => {
    const height = value > 0 ? Math.max((100 * value) / most, 2) : 0;
    return s(
      "g",
      { "aria-current": index === current ? "true" : null, ...clickable(picks[index], select) },
      s("title", {}, labels[index]),
      s("rect", { class: "rx-reach", x: index * width, width, height: 100 }),
      s("rect", { class: "rx-bar", x: (index + 0.08) * width, y: 100 - height, width: width * 0.84, height }),
    );
  });
  return figure(title, plot(52, bars), ends);
}

export function intervalsBlock({ spans, cursor, ends, title }, { select }) {
  const extent = (column) => spans.reduce((most, span) => Math.max(most, span[column]), 0) || 1;
  const [across, up] = [100 / extent(1), 100 / extent(3)];
  const shapes = spans.map(([x0, x1, y0, y1, label, pick]) => {
    const live = cursor !== null && x0 <= cursor && cursor < x1;
    const size = { width: (x1 - x0) * across, height: Math.max((y1 - y0) * up, 0.8) };
    return s(
      "g",
      { "aria-current": live ? "true" : null, ...clickable(pick, select) },
      s("title", {}, label),
      s("rect", { class: "rx-bar rx-span", x: x0 * across, y: 100 - y1 * up, ...size }),
    );
  });
  const line = cursor !== null && s("path", { class: "rx-cursor", d: `M${cursor * across} 0v100` });
  // The plot is stretched to fit, which would stretch its text too.
  const names = spans.map(([x0, x1, y0, y1, label]) => {
    const [width, height] = [(x1 - x0) * across, (y1 - y0) * up];
    const style = `left:${x0 * across}%;bottom:${y0 * up}%;width:${width}%;height:${height}%`;
    return width >= 7 && height >= 10 && h("span", { style }, label.split(": ")[0]);
  });
  return figure(title, h("div", { class: "rx-named" }, plot(130, [...shapes, line]), names), ends);
}

export function heatBlock({ title, levels, steps, ends, on }, { act }) {
  const [height, width] = [levels.length, levels[0].length];
  const onclick = ({ offsetX, offsetY }) => {
    const row = Math.floor((offsetY / canvas.clientHeight) * height) * steps[0];
    act(on, [row, Math.floor((offsetX / canvas.clientWidth) * width) * steps[1]]);
  };
  // Cells are square unless that would make the map a sliver.
  const tall = Math.min(Math.max((340 * height) / width, 18), width > height * 1.5 ? 76 : 128);
  const style = `height:${tall}px;width:${width > height * 1.5 ? "100%" : `${Math.max((tall * width) / height, 64)}px`}`;
  const canvas = h("canvas", { width, height, style, title, onclick: on && onclick, "data-pick": on && "" });
  const context = canvas.getContext("2d");
  levels.forEach((line, y) =>
    line.forEach((level, x) => {
      context.fillStyle = heatColour(level);
      context.fillRect(x, y, 1, 1);
    }),
  );
  const ramp = `background:linear-gradient(90deg,${[-100, -40, 0, 40, 100].map((l) => heatColour(l))})`;
  const key = h("span", { class: "rx-key" }, ends[0], h("i", { style: ramp }), ends[1]);
  return figure(title, canvas, [title, key], "");
}
