// Tables that sort by any column, and keep the rows that match the search.
import { countText, element } from "./format.js";
import { isMatch } from "./state.js";

/**
 * @typedef {{name: string, texts: (string | Node)[], values: number[], colour?: number[], className?: string, act?: () => void}} Entry
 * @typedef {{column: number, isRising: boolean}} Order Column 0 is the name, and -1 keeps the order that they came in.
 */

const MOST_ROWS = 400;

/** @param {string} className @param {number} from @param {number} to As parts of a bar's width. */
export function piece(className, from, to) {
  const made = element("span", { className });
  const [left, right] = [Math.min(from, to), Math.max(from, to)].map((edge) => 100 * Math.max(0, Math.min(edge, 1)));
  Object.assign(made.style, { left: `${left}%`, width: `${right - left}%` });
  return made;
}

/** @param {Entry} entry */
function tableRow({ name, texts, colour, className = "", act }) {
  const swatch = element("span", { className: "swatch", hidden: !colour });
  swatch.style.background = `rgb(${colour})`;
  const cells = texts.map((text) => element("td", { className }, text));
  return element("tr", { className: act ? "action" : "", onclick: act ?? null }, element("td", { title: name }, swatch, name), ...cells);
}

/** @param {HTMLElement} place @param {string[]} headings @param {Entry[]} entries @param {Order} order It is kept up to date. */
export function drawTable(place, headings, entries, order) {
  const shown = entries.filter((entry) => isMatch(entry.name));
  /** @param {Entry} one @param {Entry} other */
  const rising = (one, other) => (order.column ? one.values[order.column - 1] - other.values[order.column - 1] : one.name.localeCompare(other.name));
  if (order.column >= 0) shown.sort((one, other) => (order.isRising ? rising(one, other) : rising(other, one)));
  const cells = ["Name", ...headings].map((heading, column) => {
    const sort = () => {
      Object.assign(order, { column, isRising: order.column === column ? !order.isRising : column === 0 });
      drawTable(place, headings, entries, order);
    };
    const ariaSort = order.column !== column ? "none" : order.isRising ? "ascending" : "descending";
    return element("th", { onclick: sort, onkeydown: (event) => event.key === " " && sort(), tabIndex: 0, ariaSort }, heading);
  });
  const rest = shown.length > MOST_ROWS ? `… and ${countText(shown.length - MOST_ROWS)} more. Search to find them.` : shown.length ? "" : "Nothing matches.";
  const body = element("tbody", {}, ...shown.slice(0, MOST_ROWS).map(tableRow));
  place.replaceChildren(element("table", {}, element("thead", {}, element("tr", {}, ...cells)), body), element("p", { className: "faint" }, rest));
}
