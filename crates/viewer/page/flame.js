// A flame graph, with callers above. A click makes a function the whole width.
import { colourOf, element, fitText, palette, prepare, shareText, showTip } from "./format.js";
import { isMatch, state } from "./state.js";

const FRAME_HEIGHT = 18;
const DEEPEST = 400;

/**
 * @param {HTMLElement} place @param {import("./data.js").Tree} tree @param {Float64Array} own Each node's own weight.
 * @param {(weight: number) => string} weightText @param {{node: number}} focus It is kept up to date.
 */
export function drawFlames(place, { parents, functionOf, functions }, own, weightText, focus) {
  const totals = own.slice();
  /** @type {Map<number, number[]>} */
  const children = new Map();
  for (let node = totals.length - 1; node > 0; node--) {
    totals[parents[node]] += totals[node];
    if (totals[node]) (children.get(parents[node]) ?? children.set(parents[node], []).get(parents[node]))?.push(node);
  }
  if (!totals[0]) return void place.append(element("p", { className: "faint" }, "There is nothing in this range."));
  const canvas = place.appendChild(element("canvas", { className: "flames" }));
  /** @param {number} node */
  const nameOf = (node) => (node ? functions[functionOf[node]] : "all");
  canvas.dataset.total = String(totals[0]);
  /** @type {{node: number, left: number, width: number, depth: number}[]} */
  let frames = [];
  const draw = () => {
    const [whole, path] = [place.clientWidth, [totals[focus.node] ? focus.node : 0]];
    while (path[0]) path.unshift(parents[path[0]]);
    frames = path.map((node, depth) => ({ node, left: 0, width: whole, depth }));
    for (let index = frames.length - 1; index < frames.length; index++) {
      const parent = frames[index];
      let left = parent.left;
      for (const node of (children.get(parent.node) ?? []).sort((one, other) => totals[other] - totals[one])) {
        const width = (parent.width * totals[node]) / totals[parent.node];
        if (width >= 1 && parent.depth < DEEPEST) frames.push({ node, left, width, depth: parent.depth + 1 });
        left += width;
      }
    }
    const [context, { faint }] = [prepare(canvas, whole, (frames[frames.length - 1].depth + 1) * FRAME_HEIGHT + 4), palette()];
    for (const { node, left, width, depth } of frames) {
      const isLit = !state.search || isMatch(nameOf(node));
      context.fillStyle = `rgb(${colourOf(nameOf(node), "function").join(" ")} / ${isLit ? 1 : 0.15})`;
      context.fillRect(left, depth * FRAME_HEIGHT, Math.max(1, width - 1), FRAME_HEIGHT - 1);
      context.fillStyle = isLit ? "#141a24" : faint;
      fitText(context, `${nameOf(node)}  ${weightText(totals[node])}`, left + 4, (depth + 0.5) * FRAME_HEIGHT, width - 8);
    }
  };
  /** @param {MouseEvent} event */
  const nodeAt = ({ offsetX, offsetY }) =>
    frames.find(({ left, width, depth }) => depth === Math.floor(offsetY / FRAME_HEIGHT) && left <= offsetX && offsetX < left + width)?.node;
  /** @param {number} node */
  const tipOf = (node) => `${nameOf(node)}\n${weightText(totals[node])}, ${shareText(totals[node] / totals[0])}; ${weightText(own[node])} its own`;
  canvas.onpointermove = (event) => showTip(event, [nodeAt(event) ?? []].flat().map(tipOf).join());
  canvas.onpointerleave = (event) => showTip(event, "");
  canvas.onclick = (event) => {
    focus.node = nodeAt(event) ?? focus.node;
    draw();
  };
  draw();
}
