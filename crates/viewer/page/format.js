// Numbers, names and colours for people, and the making of elements. A name only ever becomes text.

/** @param {number} value @param {string[]} units Each is a thousand of the one before. @returns {string} */
function scaled(value, units) {
  if (Math.abs(value) >= 999.5 && units.length > 1) return scaled(value / 1000, units.slice(1));
  return (Math.abs(value) >= 999.5 || Number.isInteger(value) ? value.toFixed(0) : value.toPrecision(3)) + units[0];
}

/** @param {number} nanoseconds */
export const timeText = (nanoseconds) => scaled(Math.round(nanoseconds), ["ns", "µs", "ms", "s"]);
/** @param {number} bytes */
export const bytesText = (bytes) => scaled(Math.round(bytes), ["B", "kB", "MB", "GB", "TB"]);
/** @param {number} count */
export const countText = (count) => Math.round(count).toLocaleString("en");
/** @param {number} share */
export const shareText = (share) => `${(100 * share).toFixed(1)}%`;
/** @param {number} value */
export const amountText = (value) => scaled(value, ["", "k", "M", "G"]);

/** An instant, with as many digits as tell it from one `step` later. @param {number} time @param {number} step */
export function instantText(time, step) {
  const [size, unit] = time >= 1e9 ? [1e9, "s"] : time >= 1e6 ? [1e6, "ms"] : time >= 1e3 ? [1e3, "µs"] : [1, "ns"];
  return time === 0 ? "0" : (time / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9))) + unit;
}

/** Without a return type or namespaces, which would fill a narrow slice. @param {string} name */
export const briefName = (name) =>
  name.replace(/^void /, "").replace(/^(?:(?:\w+|\(anonymous namespace\))::){2,}/, "").replace(/^MEMORY_(?:COPY_)?/, "");

/** Hues that tell kinds apart, each with how far a name may stray from it. @type {Record<string, number[]>} */
const HUES = { kernel: [205, 130], copy: [32, 24], call: [262, 60], region: [140, 330], function: [28, 50], device: [190, 40] };

/** The same for one name in every page. @param {string} name @param {string} kind @returns {number[]} Red, green and blue. */
export function colourOf(name, kind) {
  if (kind === "state") return name === "running" ? [74, 176, 112] : [240, 140, 60];
  let hash = 2166136261;
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 16777619);
  hash = Math.imul(hash ^ (hash >>> 15), 2246822507) >>> 0;
  const isCommunication = kind === "kernel" && /^(void )?(nccl|rccl|msccl|nvshmem)/.test(name);
  const [middle, spread] = isCommunication ? [345, 20] : (HUES[kind] ?? [50, 20]);
  const hue = middle + spread * ((hash % 1024) / 1024 - 0.5) + 360;
  const light = 0.66 + ((hash >>> 12) % 8) / 70;
  const chroma = (kind === "region" ? 0.45 : 0.7) * (1 - light);
  return [0, 8, 4].map((offset) => {
    const place = (offset + hue / 30) % 12;
    return Math.round(255 * (light - chroma * Math.max(-1, Math.min(place - 3, 9 - place, 1))));
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {...(Node | string)} children
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {MouseEvent} event @param {string} text Empty to hide it. */
export function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${event.clientY + tip.offsetHeight + 24 > innerHeight ? event.clientY - tip.offsetHeight - 8 : event.clientY + 16}px`;
}

/** The style sheet's colours, as a canvas takes them. */
export function palette() {
  const probe = document.body.appendChild(element("span"));
  /** @param {string} name */
  const colour = (name) => ((probe.style.color = `var(--${name})`), getComputedStyle(probe).color);
  const [back, raised, line, text, faint, accent] = ["back", "raised", "line", "text", "faint", "accent"].map(colour);
  probe.remove();
  return { back, raised, line, text, faint, accent };
}

/** Gives its context, cleared and in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function prepare(canvas, width, height) {
  const [across, down] = [width, height].map((size) => Math.max(1, Math.round(size * devicePixelRatio)));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle", imageSmoothingEnabled: false });
}

/** Draws as much of it as fits. @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y @param {number} room */
export function fitText(context, text, x, y, room) {
  const fitting = Math.floor(room / 6.1);
  if (fitting > 2) context.fillText(text.length > fitting ? `${text.slice(0, fitting - 1)}…` : text, x, y, room);
}
