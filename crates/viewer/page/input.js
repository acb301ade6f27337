// The timeline's mouse and keys, which are Perfetto's, and the search.
import { firstAbove, isOnDevice, linkedTo } from "./data.js";
import { amountText, byId, countText, showTip, timeText } from "./format.js";
import { LABEL_WIDTH, RULER_HEIGHT, layOut } from "./layout.js";
import { changed, isMatch, selectRange, show, state, watch, zoom } from "./state.js";

/**
 * @typedef {import("./timeline.js").TimelineView} View
 * @typedef {import("./data.js").Slice} Slice
 */

/** @param {View} view @param {Slice | null} slice */
function select(view, slice) {
  Object.assign(state, { selected: slice, linked: slice ? linkedTo(view.timeline, slice) : [] });
  changed("selection");
}

/** @param {number} start @param {number} end @param {number} margin As a part of their distance. */
const fit = (start, end, margin) => show(start - (end - start) * margin, end + (end - start) * margin);

/** Selects it, and brings it into sight at a size that can be seen. @param {View} view @param {Slice | undefined} slice */
export function goTo(view, slice) {
  if (!slice) return;
  const [start, end, length] = [slice.row.starts[slice.index], slice.row.ends[slice.index], state.end - state.start];
  if (end > start && end - start < length / 400) fit(start, end, 10);
  else if (end < state.start || start > state.end) show(start - length / 3, start + (2 * length) / 3);
  for (const group of view.timeline.groups) group.isFolded &&= !group.tracks.includes(slice.row.track);
  view.bands = layOut(view.timeline.groups);
  view.draw();
  const [top, { scroller }] = [view.bands.find((band) => band.row === slice.row)?.top ?? 0, view];
  if (top < scroller.scrollTop || top + 2 * RULER_HEIGHT > scroller.scrollTop + scroller.clientHeight) scroller.scrollTop = top - scroller.clientHeight / 2;
  select(view, slice);
}

/** Follows one press of the mouse. @param {HTMLElement} target @param {PointerEvent} press @param {(event: PointerEvent) => void} move @param {(event: PointerEvent) => void} [release] */
export function follow(target, press, move, release) {
  target.setPointerCapture(press.pointerId);
  target.addEventListener("pointermove", move);
  target.addEventListener("lostpointercapture", (event) => (target.removeEventListener("pointermove", move), release?.(event)), { once: true });
}

/** @param {number} one @param {number} other @returns {[number, number]} */
const ordered = (one, other) => [Math.max(0, Math.min(one, other)), Math.min(state.duration, Math.max(one, other))];

/** @param {View} view @param {MouseEvent} event */
function tipAt(view, { offsetX, offsetY }) {
  const [slice, band] = [view.sliceAt(offsetX, offsetY), view.bandAt(offsetY)];
  if (offsetX < LABEL_WIDTH) return band?.row ? `${band.row.track.name}\n${band.row.track.remark}` : (band?.label ?? "");
  const value = band?.counter?.values[firstAbove(band.counter.times, view.timeAt(offsetX)) - 1];
  if (!slice) return value === undefined ? "" : `${amountText(value)} ${band?.counter?.unit}`;
  const [{ row, index }, count] = [slice, slice.row.counts?.[slice.index] ?? 1];
  const name = view.timeline.names[row.names[index]].text.slice(0, 300);
  return `${timeText(row.before[index + 1] - row.before[index])}  ${count > 1 ? `${countText(count)} slices, such as ` : ""}${name}`;
}

/** @param {View} view @param {PointerEvent} press */
function pressTimeline(view, press) {
  const [time, { start, end }, isPan] = [view.timeAt(press.offsetX), state, press.shiftKey || press.button === 1];
  /** @param {PointerEvent} event */
  const move = (event) => {
    const distance = ((press.offsetX - event.offsetX) / view.width) * (end - start);
    if (isPan) show(start + distance, end + distance);
    else if (view.draft || Math.abs(event.offsetX - press.offsetX) > 3) view.draft = ordered(time, view.timeAt(event.offsetX));
    changed("view");
  };
  follow(view.canvas, press, move, () => {
    const [draft, group, slice] = [view.draft, view.bandAt(press.offsetY)?.group, view.sliceAt(press.offsetX, press.offsetY)];
    view.draft = null;
    if (isPan) return;
    if (group && !draft) {
      group.isFolded = !group.isFolded;
      view.bands = layOut(view.timeline.groups);
      return changed("view");
    }
    select(view, draft ? null : slice);
    if (draft || !slice) selectRange(draft && draft[1] > draft[0] ? draft : null);
  });
}

/** A drag within the part in view moves it, and any other chooses a new part. @param {View} view @param {PointerEvent} press */
function pressOverview(view, press) {
  /** @param {PointerEvent} event */
  const timeOf = (event) => ((event.offsetX - LABEL_WIDTH) / view.width) * state.duration;
  const [time, { start, end }] = [timeOf(press), state];
  const isInside = start < time && time < end && end - start < state.duration;
  follow(byId("overview"), press, (event) => {
    if (isInside) show(start + timeOf(event) - time, end + timeOf(event) - time);
    else if (Math.abs(event.offsetX - press.offsetX) > 2) show(...ordered(time, timeOf(event)));
  });
}

function fitSelection() {
  const { selected, range } = state;
  if (selected) fit(selected.row.starts[selected.index], selected.row.ends[selected.index], 0.5);
  else fit(...(range ?? [0, state.duration]), 0.05);
}

/** The next match in time, or the first again. @param {View} view @param {number} direction 1 or -1. */
function nextMatch(view, direction) {
  const rows = view.timeline.rows;
  /** @param {Slice} one @param {Slice} other */
  const order = (one, other) =>
    direction * (one.row.starts[one.index] - other.row.starts[other.index] || rows.indexOf(one.row) - rows.indexOf(other.row) || one.index - other.index);
  /** @param {Slice | null} after */
  const search = (after) => {
    const found = rows.flatMap((row) => {
      const time = after ? after.row.starts[after.index] : -direction * Infinity;
      for (let index = direction > 0 ? firstAbove(row.starts, time - 1) : firstAbove(row.starts, time) - 1; index in row.names; index += direction) {
        if (view.isLit[row.names[index]] && (!after || order({ row, index }, after) > 0)) return { row, index };
      }
      return [];
    });
    return found.sort(order)[0];
  };
  goTo(view, search(state.selected) ?? search(null));
}

/** @param {View} view */
function clear(view) {
  select(view, null);
  selectRange(null);
}

/** @param {View} view @param {string} key */
function act(view, key) {
  const { selected, linked } = state;
  const beside = selected && { row: selected.row, index: selected.index + (key === "." ? 1 : -1) };
  if (key === "f") fitSelection();
  else if (key === "escape") clear(view);
  else if (key === "m" && selected) selectRange([selected.row.starts[selected.index], selected.row.ends[selected.index]]);
  else if (key === "[" || key === "]") goTo(view, linked.find(({ row }) => isOnDevice(row) === (key === "]")));
  else if ((key === "," || key === ".") && beside && beside.index in beside.row.starts) goTo(view, beside);
}

/** @param {View} view */
export function listen(view) {
  const { canvas, scroller, timeline } = view;
  /** Where the mouse is, as a part of the width. */
  let pointer = 0.5;
  /** @type {Set<string>} */
  const held = new Set();
  /** @param {number} seconds For which the keys have been held. */
  const glide = (seconds) => {
    const [inward, onward] = [["w", "s"], ["d", "a"]].map(([one, other]) => Number(held.has(one)) - Number(held.has(other)));
    const length = state.end - state.start;
    zoom(Math.exp(-4 * inward * seconds), state.start + pointer * length);
    show(state.start + onward * length * seconds, state.end + onward * length * seconds);
  };
  /** @param {number} last */
  const keepGliding = (last) => requestAnimationFrame((now) => held.size && (glide(Math.max(0, Math.min(now - last, 100)) / 1000), keepGliding(now)));
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (key === "enter" && state.search && !(event.target instanceof HTMLButtonElement)) return nextMatch(view, event.shiftKey ? -1 : 1);
    if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!["w", "a", "s", "d"].includes(key)) return act(view, key);
    if (held.has(key)) return;
    if (held.add(key).size === 1) keepGliding(performance.now());
    glide(0.05);
  });
  addEventListener("keyup", (event) => held.delete(event.key.toLowerCase()));
  addEventListener("blur", () => held.clear());
  canvas.addEventListener("wheel", (event) => {
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) ? event.deltaX : 0;
    const distance = (sideways / view.width) * (state.end - state.start);
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 300), view.timeAt(Math.max(event.offsetX, LABEL_WIDTH)));
    else if (sideways) show(state.start + distance, state.end + distance);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.onpointermove = (event) => {
    pointer = Math.max(0, (event.offsetX - LABEL_WIDTH) / view.width);
    showTip(event, event.buttons ? "" : tipAt(view, event).trim());
  };
  canvas.onpointerleave = (event) => showTip(event, "");
  canvas.onpointerdown = (event) => event.button < 2 && pressTimeline(view, event);
  canvas.ondblclick = (event) => view.bandAt(event.offsetY)?.group || fitSelection();
  byId("overview").onpointerdown = (event) => pressOverview(view, event);
  scroller.onscroll = () => changed("view");
  new ResizeObserver(() => changed("view")).observe(scroller);
  watch(["search"], () => {
    const count = timeline.names.reduce((sum, name) => sum + (isMatch(name.text) ? name.calls : 0), 0);
    byId("matches").textContent = state.search ? `${countText(count)} ${count === 1 ? "match" : "matches"}` : "";
  });
}
