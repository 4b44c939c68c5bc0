// Pan and zoom, by mouse, wheel and touch. A point of the world is on screen at (x, y) + k × point.
import { clamp, drag } from "./dom.js";

export class Camera {
  constructor(element, changed) {
    Object.assign(this, { element, changed, x: 0, y: 0, k: 1, width: 0, height: 0, least: 0.1 });
    this.dragged = false;
    this.pointers = new Map();
    element.addEventListener("pointerdown", (event) => this.press(event));
    element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  get top() {
    return -this.y / this.k;
  }

  get bottom() {
    return (this.height - this.y) / this.k;
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.changed();
  }

  zoom(factor, atX = this.width / 2, atY = this.height / 2) {
    const ratio = clamp(this.k * factor, this.least, 3) / this.k;
    this.k *= ratio;
    this.pan((atX - this.x) * (1 - ratio), (atY - this.y) * (1 - ratio));
  }

  centre(x, y) {
    this.pan(this.width / 2 - x * this.k - this.x, this.height / 2 - y * this.k - this.y);
  }

  /** Leaves the view alone if the rectangle can already be read. */
  reveal({ x, y, width, height }) {
    if (this.k < 0.45) this.k = 1;
    const shown = Math.min(height, this.height / this.k / 2);
    const [left, top] = [this.x + x * this.k, this.y + y * this.k];
    const across = left >= 8 && left + width * this.k <= this.width - 8;
    const down = top >= 48 && top + shown * this.k <= this.height - 24;
    this.pan(
      across ? 0 : this.width / 2 - left - (width * this.k) / 2,
      down ? 0 : this.height / 2 - top - (shown * this.k) / 2,
    );
  }

  press(press) {
    if (press.button > 1) return;
    const { pointers } = this;
    const id = press.pointerId;
    pointers.set(id, press);
    this.dragged = false;
    const move = (event) => {
      const last = pointers.get(id);
      if (event.pointerId !== id) return;
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!this.dragged && Math.hypot(dx, dy) < 4) return;
      this.dragged = true;
      const other = [...pointers.values()].find((pointer) => pointer !== last);
      if (other) {
        const apart = (p) => Math.hypot(p.clientX - other.clientX, p.clientY - other.clientY) || 1;
        this.zoom(apart(event) / apart(last), ...this.local(other));
      } else this.pan(dx, dy);
      pointers.set(id, event);
    };
    drag(press, move, () => pointers.delete(id));
  }

  /** Until the graph has the focus, a plain wheel scrolls the notebook. */
  wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !this.element.matches(":focus-within") && !document.fullscreenElement) return;
    event.preventDefault();
    event.stopPropagation();
    const unit = event.deltaMode ? 30 : 1;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (zooms) this.zoom(Math.exp(-clamp(dy, -40, 40) / 160), ...this.local(event));
    else if (event.shiftKey && !dx) this.pan(-dy, 0);
    else this.pan(-dx, -dy);
  }

  local(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }
}
