// Where each part of the timeline is, from the top.

/**
 * @typedef {import("./data.js").Group} Group
 * @typedef {{top: number, height: number, label: string, remark: string, isFirst: boolean, group?: Group,
 *   row?: import("./data.js").Row, counter?: import("./data.js").Counter}} Band
 */

export const LABEL_WIDTH = 210;
export const RULER_HEIGHT = 22;
/** With more processes than this, all but the first start folded. */
const UNFOLDED_GROUPS = 8;

/** @type {Record<string, string>} */
const PART_LABELS = { ranges: "ranges", marks: "marks", samples: "sampled function", spans: "waits and annotations" };

/** Devices come first, since it is their gaps that people look for. @param {Group[]} groups @returns {Band[]} */
export function layOut(groups) {
  /** @type {Band[]} */
  const bands = [];
  let top = 0;
  /** @param {number} height @param {Partial<Band>} band */
  const add = (height, band) => {
    bands.push({ top, height, label: "", remark: "", isFirst: false, ...band });
    top += height;
  };
  const areMany = groups.filter((group) => group.tracks.length).length > UNFOLDED_GROUPS;
  for (const [index, group] of groups.entries()) {
    group.isFolded ??= areMany && index > 0;
    add(22, { group, label: `${group.rank === null ? "" : `Rank ${group.rank}: `}${group.name || "Process"}`, remark: `pid ${group.pid}`, isFirst: true });
    const onDevice = group.tracks.filter((track) => track.part === "device" || track.part === "spans");
    let [owner, labelled] = ["", 0];
    for (const track of group.isFolded ? [] : new Set([...onDevice, ...group.tracks])) {
      for (const [depth, row] of track.rows.entries()) {
        const isFirst = owner !== (owner = track.name);
        if (isFirst) top = Math.max(top, labelled + 17) + 5;
        if (isFirst) labelled = top;
        const remark = depth ? "" : (PART_LABELS[track.part] ?? "");
        add(track.part === "states" ? 7 : track.part === "device" ? 22 : 17, { row, isFirst, label: isFirst ? track.name : "", remark });
      }
    }
    top = Math.max(top, labelled + 17) + 5;
    for (const counter of group.isFolded ? [] : group.counters) add(34, { counter, label: counter.name, isFirst: true });
  }
  return bands;
}
