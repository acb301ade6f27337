// The tabs below the timeline. Those that have times show only the selected range.
import { firstAbove, isOnDevice } from "./data.js";
import { drawFlames } from "./flame.js";
import { byId, bytesText, countText, element, instantText, shareText, timeText } from "./format.js";
import { goTo } from "./input.js";
import { selectRange, state, watch } from "./state.js";
import { drawTable, piece } from "./table.js";

/**
 * @typedef {import("./timeline.js").TimelineView} View
 * @typedef {import("./data.js").Timeline} Timeline
 * @typedef {{title: string, draw: (pane: HTMLElement) => void}} Tab
 */

const KIND_TITLES = { kernel: "Kernels", region: "Regions", call: "Calls", copy: "Copies", function: "Functions" };
const HEAP_MEASURES = ["Bytes allocated", "Bytes at the peak", "Bytes never freed", "Allocations"];

/** @param {string} text */
const aside = (text) => element("p", { className: "faint" }, text);

/** Each name's sums. What crosses an edge of the range is cut there. @param {Timeline} timeline */
function sumsOf({ names, rows }) {
  if (!state.range) return names;
  const [[from, to], sums] = [state.range, names.map((name) => ({ ...name, calls: 0, total: 0, min: Infinity, max: 0 }))];
  for (const { starts, ends, before, names, counts } of rows) {
    for (let index = firstAbove(ends, from); index < starts.length && starts[index] < to; index++) {
      const [sum, count] = [sums[names[index]], counts ? counts[index] : 1];
      const part = (Math.min(ends[index], to) - Math.max(starts[index], from)) / (ends[index] - starts[index] || 1);
      const time = part * (before[index + 1] - before[index]);
      sum.calls += count;
      sum.total += time;
      sum.min = Math.min(sum.min, time / count);
      sum.max = Math.max(sum.max, time / count);
    }
  }
  return sums;
}

/** @param {Timeline} timeline @param {number} name */
function longestOf({ rows }, name) {
  const [from, to] = state.range ?? [-1, Infinity];
  let [longest, time] = [/** @type {import("./data.js").Slice | undefined} */ (undefined), -1];
  for (const row of rows) {
    for (let index = firstAbove(row.ends, from); index < row.starts.length && row.starts[index] < to; index++) {
      if (row.names[index] === name && row.ends[index] - row.starts[index] > time) [longest, time] = [{ row, index }, row.ends[index] - row.starts[index]];
    }
  }
  return longest;
}

/** @param {View} view @param {string} kind @param {string} title @returns {Tab} */
function sumsTab(view, kind, title) {
  const order = { column: 2, isRising: false };
  /** @param {HTMLElement} pane */
  const draw = (pane) => {
    const sums = [...sumsOf(view.timeline).entries()].filter(([, sum]) => sum.kind === kind && sum.calls);
    const [whole, most] = sums.reduce(([whole, most], [, { total }]) => [whole + total, Math.max(most, total)], [0, 1]);
    const entries = sums.map(([name, { text, colour, calls, total, min, max }]) => ({
      name: text,
      colour,
      values: [calls, total, total / calls, min, max, total, total],
      texts: [
        countText(calls),
        ...[total, total / calls, min, max].map(timeText),
        // Regions nest, so their sum is no whole. On several threads, one may take more than the time that passed.
        shareText(total / ((kind === "region" ? Math.max(most, state.range ? state.range[1] - state.range[0] : state.duration) : whole) || 1)),
        element("span", { className: "bar" }, piece("accent", 0, total / most)),
      ],
      act: () => goTo(view, longestOf(view.timeline, name)),
    }));
    drawTable(pane, [kind === "function" ? "Samples" : "Calls", "Total", "Mean", "Min", "Max", "Share", ""], entries, order);
  };
  return { title, draw };
}

/** @param {Timeline} timeline @param {import("./data.js").Samples} samples @param {string} title @returns {Tab} */
function samplesTab({ tree }, { times, nodes, weights }, title) {
  const focus = { node: 0 };
  /** @param {HTMLElement} pane */
  const draw = (pane) => {
    const [own, [from, to]] = [new Float64Array(tree.parents.length), state.range ?? [-Infinity, Infinity]];
    times.forEach((time, index) => (own[nodes[index]] += from <= time && time < to ? weights[index] : 0));
    drawFlames(pane, tree, own, timeText, focus);
  };
  return { title, draw };
}

/** @param {Timeline} timeline @returns {Tab} */
function heapTab(timeline) {
  const [focus, choice] = [{ node: 0 }, document.createElement("select")];
  choice.ariaLabel = "Measure";
  choice.append(...HEAP_MEASURES.map((measure) => new Option(measure)));
  /** @param {HTMLElement} pane */
  const draw = (pane) => {
    const [own, sums] = [new Float64Array(timeline.tree.parents.length), sumsOf(timeline)];
    const shares = new Map(sums.flatMap((sum, name) => (sum.kind === "region" ? [[sum.text, sum.total / (timeline.names[name].total || 1)]] : [])));
    const elsewhere = state.range ? (state.range[1] - state.range[0]) / state.duration : 1;
    for (const site of timeline.heap ?? []) own[site.node] += site.sums[choice.selectedIndex] * (shares.get(site.region ?? "") ?? elsewhere);
    const caveat = state.range ? "  Allocations have no times, so each counts by the part of its region's time that is in the range." : "";
    pane.replaceChildren(element("p", { className: "faint" }, choice, caveat));
    choice.onchange = () => draw(pane);
    drawFlames(pane, timeline.tree, own, choice.selectedIndex === 3 ? countText : bytesText, focus);
  };
  return { title: "Heap flames", draw };
}

/** @param {View} view @returns {Tab} */
function selectionTab(view) {
  const { names, details } = view.timeline;
  /** @param {HTMLElement} pane */
  const draw = (pane) => {
    if (!state.selected) return pane.append(aside("Click a slice to see it here. Drag to select a time range. Press ? for the keys."));
    const { row, index } = state.selected;
    const [name, count, time] = [names[row.names[index]], row.counts?.[index] ?? 1, row.before[index + 1] - row.before[index]];
    /** @param {import("./data.js").Slice} other @returns {[string, Node]} */
    const link = (other) => {
      const button = element("button", { onclick: () => goTo(view, other) }, names[other.row.names[other.index]].brief.slice(0, 80));
      const delay = timeText(Math.abs(other.row.starts[other.index] - row.starts[index]));
      return [isOnDevice(row) ? "Launched by" : "Launched", element("span", {}, button, ` ${delay} ${isOnDevice(row) ? "earlier" : "later"}, on ${other.row.track.name}`)];
    };
    /** @type {[string, string | Node][]} */
    const facts = [
      ["Duration", count > 1 ? `${timeText(time)} in ${countText(count)} slices, of this name and perhaps of others` : timeText(time)],
      ["Start", instantText(row.starts[index], 1)],
      ["On", [row.track.name, row.track.remark].filter(Boolean).join(", ")],
      ["Detail", details[row.details[index]]],
      ["Before it", index && isOnDevice(row) ? `${timeText(row.starts[index] - row.ends[index - 1])} with nothing in this stream` : ""],
      ["In the run", `${countText(name.calls)} of this ${name.kind}, from ${timeText(name.min)} to ${timeText(name.max)}, ${timeText(name.total / name.calls)} on average`],
      ...state.linked.slice(0, 20).map(link),
    ];
    const list = facts.filter(([, value]) => value).flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
    pane.append(element("div", { className: "details" }, element("h2", {}, name.text), element("dl", {}, ...list)));
  };
  return { title: "Selection", draw };
}

/** @param {View} view @returns {Tab[]} */
export function timelineTabs(view) {
  const { timeline } = view;
  const kinds = Object.entries(KIND_TITLES).filter(([kind]) => timeline.names.some((name) => name.kind === kind));
  const flames = timeline.samples.flatMap((samples, index) => (samples.times.length ? samplesTab(timeline, samples, ["CPU flames", "Python flames"][index]) : []));
  return [...kinds.map(([kind, title]) => sumsTab(view, kind, title)), ...flames, ...(timeline.heap ? [heapTab(timeline)] : []), selectionTab(view)];
}

/** @param {import("./data.js").Report} report @returns {Tab[]} */
export function reportTabs({ tables, trust }) {
  const tabs = tables.map(({ title, headings, lines }) => {
    const order = { column: -1, isRising: false };
    /** @param {HTMLElement} pane */
    const draw = (pane) => {
      pane.append(state.range ? aside("This table is of the whole run.") : "");
      drawTable(pane.appendChild(element("div")), headings, lines, order);
    };
    return { title, draw };
  });
  const remarks = () => trust.map(({ text, isWarning }) => element("li", { className: isWarning ? "worse" : "" }, text));
  const title = trust.some((remark) => remark.isWarning) ? "Trust ⚠" : "Trust";
  return trust.length ? [...tabs, { title, draw: (pane) => pane.append(element("ul", {}, ...remarks())) }] : tabs;
}

/** A selected slice brings its tab up, unless it was chosen from a table. @param {Tab[]} tabs */
export function showTabs(tabs) {
  let [current, before] = [tabs[0], tabs[0]];
  const pane = byId("pane");
  const draw = () => {
    /** @param {Tab} tab */
    const button = (tab) => element("button", { role: "tab", ariaSelected: String(tab === current), onclick: () => open(tab) }, tab.title);
    const [from, to] = state.range ?? [0, 0];
    const text = `${timeText(to - from)} from ${timeText(from)}  ✕`;
    byId("tabs").replaceChildren(...tabs.map(button), element("button", { id: "range", hidden: !state.range, onclick: () => selectRange(null) }, text));
    pane.replaceChildren();
    current?.draw(pane);
  };
  /** @param {Tab} tab */
  const open = (tab) => {
    [current, before] = [tab, tab.title === "Selection" ? before : tab];
    draw();
    pane.scrollTop = 0;
  };
  watch(["selection"], () => {
    const selection = tabs.find((tab) => tab.title === "Selection");
    if (selection && (current === selection || !pane.matches(":hover"))) open(state.selected ? selection : before);
  });
  watch(["range", "search", "looks"], draw);
}
