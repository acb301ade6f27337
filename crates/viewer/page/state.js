// What is shown and chosen. Whoever changes it calls `changed`, and the parts that care are drawn again, once a frame.

/**
 * @typedef {"view" | "selection" | "range" | "search" | "looks"} Aspect
 * @typedef {import("./data.js").Slice} Slice
 */

export const state = {
  /** The visible times. */
  start: 0,
  end: 1,
  duration: 1,
  /** @type {Slice | null} */
  selected: null,
  /** What the selected slice launched, or was launched by. @type {Slice[]} */
  linked: [],
  /** @type {[number, number] | null} */
  range: null,
  /** In lower case. */
  search: "",
};

/** @type {{aspects: Aspect[], draw: () => void}[]} */
const watchers = [];
/** @type {Set<Aspect>} */
let pending = new Set();

/** @param {Aspect[]} aspects @param {() => void} draw */
export const watch = (aspects, draw) => void watchers.push({ aspects, draw });

/** @param {Aspect} aspect */
export function changed(aspect) {
  if (!pending.size) {
    requestAnimationFrame(() => {
      const due = watchers.filter(({ aspects }) => aspects.some((aspect) => pending.has(aspect)));
      pending = new Set();
      for (const { draw } of due) draw();
    });
  }
  pending.add(aspect);
}

/** @param {string} name */
export const isMatch = (name) => name.toLowerCase().includes(state.search);

/** It stays within the run. @param {number} start @param {number} end */
export function show(start, end) {
  const length = Math.min(Math.max(end - start, 20), state.duration);
  state.start = Math.max(0, Math.min((start + end - length) / 2, state.duration - length));
  state.end = state.start + length;
  changed("view");
}

/** @param {number} factor Below 1 zooms in. @param {number} around The time that stays where it is. */
export function zoom(factor, around) {
  const limited = Math.max(factor, 20 / (state.end - state.start));
  show(around - (around - state.start) * limited, around + (state.end - around) * limited);
}

/** @param {[number, number] | null} range */
export function selectRange(range) {
  state.range = range;
  changed("range");
}
