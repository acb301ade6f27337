// What changed between two sets of runs.
import { byId, element } from "./format.js";
import { drawTable, piece } from "./table.js";

/** A tab for all changes, and one for each kind. @param {import("./data.js").Report} report @returns {import("./panel.js").Tab[]} */
export function diffTabs({ story = [], changes = [], hasNoise }) {
  byId("findings").append(element("ul", { className: "story" }, ...story.map((sentence) => element("li", {}, sentence))));
  /** @param {string} title @param {import("./data.js").Change[]} changes */
  const tab = (title, changes) => {
    const order = { column: -1, isRising: false };
    const scale = 2 * changes.reduce((most, { effect, margin }) => Math.max(most, Math.abs(effect) + margin), 1e-9);
    /** @param {import("./data.js").Change} change */
    const entry = ({ kind, name, texts, values, effect, margin, isCertain }) => {
      const [className, end] = [hasNoise && !isCertain ? "faint" : effect > 0 ? "worse" : "better", 0.5 + effect / scale];
      const bar = [element("span", { className: "axis" }), piece("", 0.5, end), piece("whisker", end - margin / scale, end + margin / scale)];
      return { name, className, texts: [kind, ...texts, element("span", { className: "bar" }, ...bar)], values: [kinds.indexOf(kind), ...values, effect] };
    };
    const headings = ["Kind", "Before", "After", "Change", hasNoise ? "95%" : "", "Effect"];
    return { title, draw: (/** @type {HTMLElement} */ pane) => drawTable(pane, headings, changes.map(entry), order) };
  };
  const kinds = [...new Set(changes.map((change) => change.kind))];
  return [tab("All", changes), ...kinds.map((kind) => tab(kind[0].toUpperCase() + kind.slice(1), changes.filter((change) => change.kind === kind)))];
}
