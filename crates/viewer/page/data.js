// Unpacks what the page carries. Times are nanoseconds from the start of the run.
import { briefName, byId, colourOf } from "./format.js";

/**
 * @typedef {{text: string, evidence: string, saving: string, advice: string, subject: string}} Finding
 * @typedef {{name: string, texts: string[], values: number[]}} Line
 * @typedef {{title: string, headings: string[], lines: Line[]}} Table
 * @typedef {Line & {kind: string, effect: number, margin: number, isCertain: boolean}} Change
 * @typedef {{title: string, facts: string, notice?: string | null, kept?: number | null, findings: Finding[], tables: Table[], trust: {text: string, isWarning: boolean}[],
 *   story?: string[], hasNoise?: boolean, changes?: Change[]}} Report
 *
 * @typedef {{text: string, kind: string, calls: number, total: number, min: number, max: number, brief: string,
 *   colour: number[]}} Name
 * @typedef {object} Row Slices that do not overlap, column by column.
 * @property {Track} track
 * @property {Float64Array} starts
 * @property {Float64Array} ends
 * @property {Float64Array} before The time of all earlier slices, and at the end that of all.
 * @property {Uint32Array} names
 * @property {Uint32Array} details
 * @property {Float64Array} links Equal for a call and its work, or 0.
 * @property {Float64Array | null} counts How many each stands for, if the page is summarised.
 * @typedef {{name: string, remark: string, part: string, rows: Row[]}} Track
 * @typedef {{name: string, unit: string, times: number[], values: number[]}} Counter
 * @typedef {{pid: number, rank: number | null, name: string | null, tracks: Track[], counters: Counter[], isFolded?: boolean}} Group
 * @typedef {{times: Float64Array, nodes: Float64Array, weights: Float64Array}} Samples
 * @typedef {{parents: Float64Array, functionOf: Float64Array, functions: string[]}} Tree Node 0 is the root.
 * @typedef {{duration: number, resolution: number, hidden: number, isThinned: boolean, names: Name[], details: string[],
 *   groups: Group[], rows: Row[], samples: Samples[], tree: Tree,
 *   heap: {node: number, region: string | null, sums: number[]}[] | null}} Timeline
 * @typedef {{row: Row, index: number}} Slice
 */

/** @param {Uint8Array} bytes */
function numberReader(bytes) {
  let place = 0;
  /** @param {number} count */
  const plain = (count) => {
    const numbers = new Float64Array(count);
    for (let index = 0; index < count; index++) {
      let number = 0;
      for (let scale = 1, byte = 128; byte >= 128; scale *= 128) number += ((byte = bytes[place++]) & 127) * scale;
      numbers[index] = number;
    }
    return numbers;
  };
  /** @param {number} count */
  const bySteps = (count) => {
    let last = 0;
    return plain(count).map((step) => (last += step % 2 ? -(step + 1) / 2 : step / 2));
  };
  return { plain, bySteps };
}

/** @param {ReturnType<typeof numberReader>} read @param {Track} track @param {number} count @param {boolean} isSummarised @returns {Row} */
function readRow(read, track, count, isSummarised) {
  const [starts, ends, names, details, links] = [0, 1, 2, 3, 4].map(() => read.plain(count));
  const linked = read.bySteps(links.reduce((sum, has) => sum + has, 0));
  const [counts, unused] = isSummarised ? [read.plain(count), read.plain(count)] : [null, null];
  const before = new Float64Array(count + 1);
  for (let index = 0, time = 0, link = 0; index < count; index++) {
    before[index + 1] = before[index] + ends[index] - (unused ? unused[index] : 0);
    starts[index] = time += starts[index];
    ends[index] = time += ends[index];
    if (links[index]) links[index] = linked[link++];
  }
  return { track, starts, ends, before, names: new Uint32Array(names), details: new Uint32Array(details), links, counts };
}

/** Ranks and processes with devices come first. Their dozen counters of usage go below all, folded. @param {Group[]} groups */
function arranged(groups) {
  /** @param {Counter} counter */
  const isUsage = (counter) => counter.name.startsWith("process_") && counter.name !== "process_heap";
  /** @param {Group} group */
  const place = (group) => group.rank ?? (group.tracks.some((track) => track.part === "device") ? 1e9 : 2e9);
  groups.sort((one, other) => place(one) - place(other));
  const own = groups.map((group) => ({ ...group, counters: group.counters.filter((counter) => !isUsage(counter)) }));
  const usage = groups.map((group) => ({ ...group, name: "Memory, I/O and CPU time", tracks: [], counters: group.counters.filter(isUsage), isFolded: true }));
  return [...own, ...usage].filter((group) => group.tracks.length || group.counters.length);
}

/** @param {any} described As the JSON has it. @param {Uint8Array} bytes @returns {Timeline} */
function readTimeline(described, bytes) {
  const read = numberReader(bytes);
  /** @type {Timeline} */
  const timeline = described;
  const tracks = timeline.groups.flatMap((group) => group.tracks);
  for (const track of tracks) track.rows = track.rows.map((count) => readRow(read, track, Number(count), timeline.resolution > 0));
  timeline.rows = tracks.flatMap((track) => track.rows);
  timeline.groups = arranged(timeline.groups);
  timeline.samples = timeline.samples.map(Number).map((count) => ({
    times: read.bySteps(count).map((time) => time * 1000),
    nodes: read.plain(count),
    weights: read.plain(count).map((weight) => weight * 1000),
  }));
  const [parents, functionOf] = [0, 1].map(() => new Float64Array(described.tree.nodes + 1));
  parents.set(read.plain(described.tree.nodes).map((distance, index) => index + 1 - distance), 1);
  functionOf.set(read.plain(described.tree.nodes), 1);
  Object.assign(timeline.tree, { parents, functionOf });
  for (const name of timeline.names) Object.assign(name, { brief: briefName(name.text), colour: colourOf(name.text, name.kind) });
  return timeline;
}

/** @returns {Promise<{report: Report, timeline: Timeline | null}>} */
export async function unpack() {
  const text = atob(byId("data").textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const buffer = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const { report, timeline } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  return { report, timeline: timeline && readTimeline(timeline, new Uint8Array(buffer, 4 + length)) };
}

/** The first index from `low` on whose value is above `value`. @param {ArrayLike<number>} sorted @param {number} value */
export function firstAbove(sorted, value, low = 0) {
  let high = low;
  for (let step = 1; high < sorted.length && sorted[high] <= value; step *= 2) [low, high] = [high + 1, high + step];
  for (high = Math.min(high, sorted.length); low < high; ) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {Row} row */
export const isOnDevice = (row) => row.track.part === "device" || row.track.part === "spans";

/** The call of a device's work, or the work of a call. @param {Timeline} timeline @param {Slice} slice @returns {Slice[]} */
export function linkedTo(timeline, { row, index }) {
  const found = [];
  for (const other of timeline.rows.filter((other) => row.links[index] && isOnDevice(other) !== isOnDevice(row))) {
    for (let at = -1; found.length < 500 && (at = other.links.indexOf(row.links[index], at + 1)) >= 0; ) found.push({ row: other, index: at });
  }
  return found;
}
