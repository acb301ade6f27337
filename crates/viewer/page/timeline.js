// Draws the timeline. Each row is painted as one line of pixels and stretched, so a frame costs the same at any zoom.
import { firstAbove, isOnDevice } from "./data.js";
import { amountText, byId, fitText, instantText, palette, prepare, timeText } from "./format.js";
import { LABEL_WIDTH, RULER_HEIGHT, layOut } from "./layout.js";
import { isMatch, state, watch } from "./state.js";

/**
 * @typedef {import("./data.js").Row} Row
 * @typedef {import("./data.js").Slice} Slice
 * @typedef {import("./layout.js").Band} Band
 */

/** With more linked slices in sight, only the selected one has arrows. */
const MOST_ARROWS = 80;

export class TimelineView {
  canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
  scroller = byId("scroller");
  strip = document.createElement("canvas");
  colours = palette();
  /** The range that is being dragged out. @type {[number, number] | null} */
  draft = null;
  /** @type {Row[] | null} */
  overviewRows = null;

  /** @param {import("./data.js").Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.bands = layOut(timeline.groups);
    /** Each name's colour, as a pixel with no alpha. */
    this.pixels = Uint32Array.from(timeline.names, ({ colour: [red, green, blue] }) => red | (green << 8) | (blue << 16));
    this.isLit = new Uint8Array(timeline.names.length).fill(1);
    watch(["search"], () => timeline.names.forEach((name, index) => (this.isLit[index] = Number(isMatch(name.text)))));
    watch(["looks"], () => (this.colours = palette()));
    watch(["view", "selection", "range", "search", "looks"], () => this.draw());
  }

  get width() {
    return Math.max(1, this.scroller.clientWidth - LABEL_WIDTH);
  }

  /** @param {number} x */
  timeAt(x) {
    return state.start + ((x - LABEL_WIDTH) / this.width) * (state.end - state.start);
  }

  /** @param {number} y */
  bandAt(y) {
    const place = y - RULER_HEIGHT + this.scroller.scrollTop;
    return this.bands.find((band) => y > RULER_HEIGHT && band.top <= place && place < band.top + band.height);
  }

  /** The slice there, or one within a few pixels. @param {number} x @param {number} y @returns {Slice | null} */
  sliceAt(x, y) {
    const [row, time] = [this.bandAt(y)?.row, this.timeAt(x)];
    if (!row || x < LABEL_WIDTH) return null;
    /** @param {number} index */
    const distance = (index) => (index in row.starts ? Math.max(row.starts[index] - time, time - row.ends[index]) : Infinity);
    const next = firstAbove(row.ends, time);
    const index = distance(next - 1) < distance(next) ? next - 1 : next;
    return distance(index) < this.timeAt(x + 3) - time ? { row, index } : null;
  }

  /**
   * A pixel that many slices share is as strong as they are busy, and has the colour of one that matches the search.
   * @param {Row} row @param {Uint32Array} line @param {number} start @param {number} end
   */
  paint({ starts, ends, before, names, counts }, line, start, end) {
    const scale = line.length / (end - start);
    for (let index = firstAbove(ends, start - 1); index < starts.length && starts[index] <= end; ) {
      const left = Math.max(0, Math.floor((starts[index] - start) * scale));
      let [right, next, name] = [Math.floor((ends[index] - start) * scale), index + 1, names[index]];
      let busy = counts ? (before[next] - before[index]) / (ends[index] - starts[index] || 1) : 1;
      if (right <= left) {
        [right, next] = [left + 1, firstAbove(ends, start + (left + 1) / scale, next)];
        busy = (before[next] - before[index]) * scale + (next < starts.length ? Math.max(0, left + 1 - (starts[next] - start) * scale) : 0);
        for (let other = index; state.search && other < next && !this.isLit[name]; other++) name = names[other];
      }
      const alpha = this.isLit[name] ? 110 + 145 * Math.min(1, state.search ? 1 : busy) : 36;
      if (!state.search || !(line[left] >>> 31)) line[left] = this.pixels[name] | (alpha << 24);
      line.fill(this.pixels[name] | (alpha << 24), left + 1, Math.min(right - Number(right - left > 4), line.length));
      index = next;
    }
  }

  /** Paints the rows into `strip`, one line each. @param {Row[]} rows @param {number} width @param {number} start @param {number} end */
  paintAll(rows, width, start, end) {
    const image = new ImageData(Math.max(1, Math.round(width * devicePixelRatio)), Math.max(1, rows.length));
    const pixels = new Uint32Array(image.data.buffer);
    rows.forEach((row, index) => this.paint(row, pixels.subarray(index * image.width, (index + 1) * image.width), start, end));
    Object.assign(this.strip, { width: image.width, height: image.height }).getContext("2d")?.putImageData(image, 0, 0);
  }

  draw() {
    const [width, height, last] = [this.width, this.scroller.clientHeight, this.bands[this.bands.length - 1]];
    byId("extent").style.height = `${Math.max(0, last.top + last.height + RULER_HEIGHT + 8 - height)}px`;
    Object.assign(this.canvas.dataset, { start: state.start, end: state.end });
    this.drawOverview();
    const [context, shift] = [prepare(this.canvas, width + LABEL_WIDTH, height), RULER_HEIGHT - this.scroller.scrollTop];
    const bands = this.bands.filter((band) => band.top + band.height + shift > RULER_HEIGHT && band.top + shift < height);
    /** @param {number} time */
    const xOf = (time) => LABEL_WIDTH + Math.max(-1e4, Math.min(((time - state.start) / (state.end - state.start)) * width, 1e5));
    const ticks = ticksFor(state.start, state.end, width);
    context.fillStyle = this.colours.raised;
    for (const time of ticks.times) context.fillRect(Math.round(xOf(time)), 0, 1, height);
    const rows = bands.flatMap((band) => band.row ?? []);
    this.paintAll(rows, width, state.start, state.end);
    context.translate(0, shift);
    for (const band of bands) {
      if (band.row) context.drawImage(this.strip, 0, rows.indexOf(band.row), this.strip.width, 1, LABEL_WIDTH, band.top, width, band.height - 1);
      if (band.row && band.height > 10) this.drawNames(context, band, band.row, xOf);
      if (band.counter) this.drawCounter(context, band, band.counter, xOf);
    }
    this.drawLinks(context, bands, xOf);
    this.drawLabels(context, bands);
    context.translate(0, -shift);
    this.drawRuler(context, ticks, xOf, height);
  }

  /** @param {CanvasRenderingContext2D} context @param {Band} band @param {Row} row @param {(time: number) => number} xOf */
  drawNames(context, band, row, xOf) {
    const step = ((state.end - state.start) / this.width) * 24;
    // Whatever is wide enough for a name crosses one of these times.
    for (let time = state.start, index = 0; time < state.end; time = Math.max(time + step, row.ends[index])) {
      if ((index = firstAbove(row.ends, time, index)) === row.ends.length) break;
      const [left, right] = [Math.max(xOf(row.starts[index]), LABEL_WIDTH), Math.min(xOf(row.ends[index]), LABEL_WIDTH + this.width)];
      context.fillStyle = this.isLit[row.names[index]] ? "#141a24" : this.colours.faint;
      if (right - left > 26) fitText(context, this.timeline.names[row.names[index]].brief, left + 4, band.top + band.height / 2, right - left - 7);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Band} band @param {import("./data.js").Counter} counter @param {(time: number) => number} xOf */
  drawCounter(context, band, { times, values, unit }, xOf) {
    const [most, bottom] = [values.reduce((most, value) => Math.max(most, value), 0), band.top + band.height - 2];
    band.remark = `up to ${amountText(most)} ${unit}`;
    const first = Math.max(0, firstAbove(times, state.start) - 1);
    context.beginPath();
    context.moveTo(xOf(times[first]), bottom);
    for (let index = first, next; index < times.length && times[index] <= state.end; index = next) {
      next = Math.max(index + 1, firstAbove(times, times[index] + (state.end - state.start) / this.width, index) - 1);
      const y = bottom - (Math.max(0, values[index]) / (most || 1)) * (band.height - 6);
      context.lineTo(xOf(times[index]), y);
      context.lineTo(xOf(times[next] ?? state.duration), y);
    }
    Object.assign(context, { strokeStyle: this.colours.accent, fillStyle: this.colours.accent }).stroke();
    context.lineTo(xOf(state.duration), bottom);
    context.globalAlpha = 0.18;
    context.fill();
    context.globalAlpha = 1;
  }

  /** Pairs of a call and its work that are both in sight, if they are few. @param {Band[]} bands @returns {Slice[][]} */
  visibleLinks(bands) {
    /** @type {Slice[]} */
    const slices = [];
    for (const row of bands.flatMap((band) => band.row ?? [])) {
      const [first, last] = [firstAbove(row.ends, state.start), firstAbove(row.starts, state.end)];
      for (let index = first; index < last && slices.length <= 2 * MOST_ARROWS; index++) if (row.links[index]) slices.push({ row, index });
    }
    const calls = new Map(slices.filter(({ row }) => !isOnDevice(row)).map((call) => [call.row.links[call.index], call]));
    const work = slices.length > 2 * MOST_ARROWS ? [] : slices.filter(({ row }) => row.track.part === "device");
    return work.flatMap((slice) => [calls.get(slice.row.links[slice.index]) ?? []].flat().map((call) => [call, slice]));
  }

  /** @param {CanvasRenderingContext2D} context @param {Band[]} bands @param {(time: number) => number} xOf */
  drawLinks(context, bands, xOf) {
    const { selected, linked } = state;
    /** @param {Slice} slice */
    const bandOf = (slice) => this.bands.find((band) => band.row === slice.row);
    /** @param {Slice[]} ends The call and its work. */
    const arrow = (ends) => {
      const [from, to] = ends.map(bandOf);
      if (!from || !to) return;
      const [[x, y], [right, down]] = [from, to].map((band, end) => [xOf(ends[end].row.starts[ends[end].index]), band.top + band.height / 2]);
      const bend = Math.min(60, Math.max(14, (right - x) / 2));
      context.stroke(new Path2D(`M${x} ${y}C${x + bend} ${y} ${right - bend} ${down} ${right - 4} ${down}`));
      context.fill(new Path2D(`M${right} ${down}l-6 -3.5v7z`));
    };
    Object.assign(context, { strokeStyle: this.colours.faint, fillStyle: this.colours.faint, globalAlpha: 0.6 });
    this.visibleLinks(bands).forEach(arrow);
    Object.assign(context, { strokeStyle: this.colours.text, fillStyle: this.colours.text, globalAlpha: 1, lineWidth: 1.6 });
    for (const slice of selected ? [selected, ...linked] : []) {
      const [band, left, right] = [bandOf(slice), xOf(slice.row.starts[slice.index]), xOf(slice.row.ends[slice.index])];
      if (band) context.strokeRect(left, band.top, Math.max(right - left, 1), band.height - 1);
      if (selected && slice !== selected) arrow(isOnDevice(slice.row) ? [selected, slice] : [slice, selected]);
    }
    context.lineWidth = 1;
  }

  /** @param {CanvasRenderingContext2D} context @param {Band[]} bands */
  drawLabels(context, bands) {
    const [{ back, raised, line, text, faint }, width] = [this.colours, this.width + LABEL_WIDTH];
    Object.assign(context, { fillStyle: back }).fillRect(0, this.scroller.scrollTop, LABEL_WIDTH, this.scroller.clientHeight);
    let free = -Infinity;
    for (const { top, height, label, remark, isFirst, group, counter } of bands) {
      if (group) Object.assign(context, { fillStyle: raised }).fillRect(0, top, width, height);
      if (isFirst) Object.assign(context, { fillStyle: line }).fillRect(0, top - (group || counter ? 0 : 3), width, 1);
      context.fillStyle = text;
      if (group) fitText(context, `${group.isFolded ? "▸" : "▾"}  ${label}   ·   ${remark}`, 10, top + 12, width - 20);
      else if (label) fitText(context, label, 24, top + 9, LABEL_WIDTH - 30);
      free = label ? top + 14 : free;
      context.fillStyle = faint;
      if (!group && remark && (counter || top + height - 8 > free + 5)) fitText(context, remark, 34, top + height - 9, LABEL_WIDTH - 40);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {{times: number[], step: number}} ticks @param {(time: number) => number} xOf @param {number} height */
  drawRuler(context, { times, step }, xOf, height) {
    const [{ back, line, faint, accent }, width, range] = [this.colours, this.width + LABEL_WIDTH, this.draft ?? state.range];
    Object.assign(context, { fillStyle: back }).fillRect(0, 0, width, RULER_HEIGHT);
    Object.assign(context, { fillStyle: line }).fillRect(0, RULER_HEIGHT - 1, width, 1);
    for (const x of [LABEL_WIDTH - 1, ...times.map(xOf)]) context.fillRect(Math.round(x), 6, 1, RULER_HEIGHT - 6);
    context.fillStyle = faint;
    context.fillText(`${timeText(state.end - state.start)} in view`, 24, 11);
    for (const time of times) context.fillText(instantText(time, step), xOf(time) + 5, 11);
    if (!range || range[1] < state.start) return;
    const [left, right] = range.map((time) => Math.max(xOf(time), LABEL_WIDTH));
    Object.assign(context, { fillStyle: accent, globalAlpha: 0.14 }).fillRect(left, 0, right - left, height);
    context.globalAlpha = 1;
    for (const x of [left, right]) context.fillRect(x, 0, 1, height);
    const middle = (left + Math.min(right, width)) / 2;
    context.fillRect(middle - 28, 2, 56, 17);
    Object.assign(context, { fillStyle: back, textAlign: "center" }).fillText(timeText(range[1] - range[0]), middle, 11);
    context.textAlign = "left";
  }

  /** The whole run of a few rows, devices first, with the part that is in view. */
  drawOverview() {
    const canvas = /** @type {HTMLCanvasElement} */ (byId("overview"));
    const [context, width] = [prepare(canvas, canvas.clientWidth, 30), this.width];
    /** @param {Row} row */
    const weight = (row) => row.before[row.starts.length] * (row.track.part === "device" ? 1e6 : row.track.part === "states" ? 0.01 : Math.log(row.starts.length + 1));
    this.overviewRows ??= [...this.timeline.rows].sort((one, other) => weight(other) - weight(one)).slice(0, 3);
    this.paintAll(this.overviewRows, width, 0, state.duration);
    context.drawImage(this.strip, LABEL_WIDTH, 3, width, 24);
    const [left, right] = [state.start, state.end].map((time) => LABEL_WIDTH + (time / state.duration) * width);
    Object.assign(context, { fillStyle: this.colours.back, globalAlpha: 0.6 }).fillRect(0, 0, left, 30);
    context.fillRect(right, 0, canvas.clientWidth, 30);
    Object.assign(context, { strokeStyle: this.colours.accent, globalAlpha: 1 }).strokeRect(left + 0.5, 1.5, Math.max(1, right - left - 1), 27);
    Object.assign(context, { fillStyle: this.colours.faint }).fillText(`${timeText(state.duration)} in all`, 24, 15);
  }
}

/** Round times, about 130 pixels apart. @param {number} start @param {number} end @param {number} width */
function ticksFor(start, end, width) {
  const rough = Math.max(1, ((end - start) / width) * 130);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(start / step);
  return { step, times: Array.from({ length: Math.max(0, Math.floor(end / step) - first + 1) }, (_, index) => (first + index) * step) };
}
