// Puts the page together.
import { unpack } from "./data.js";
import { diffTabs } from "./diff.js";
import { byId, countText, element, timeText } from "./format.js";
import { follow, listen } from "./input.js";
import { reportTabs, showTabs, timelineTabs } from "./panel.js";
import { changed, show, state } from "./state.js";
import { TimelineView } from "./timeline.js";

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const keysDialog = /** @type {HTMLDialogElement} */ (byId("keys"));

/** @param {string} text */
function searchFor(text) {
  [searchBox.value, state.search] = [text, text.trim().toLowerCase()];
  changed("search");
}

/** A click lights up what it is about. @param {import("./data.js").Finding} finding */
function card({ text, evidence, saving, advice, subject }) {
  const parts = [element("b", {}, text), element("span", { className: "faint" }, evidence)];
  const last = element("span", {}, element("span", { className: "saving" }, saving), ` ${advice}`);
  return element("button", { className: "finding", onclick: () => searchFor(searchBox.value === subject ? "" : subject) }, ...parts, last);
}

/** @param {import("./data.js").Timeline} timeline @param {string | null} [cut] */
function noticeFor({ rows, resolution, isThinned, hidden }, cut) {
  const notices = [
    cut ?? (!rows.length && "This trace has no regions, calls, kernels or samples to show."),
    resolution && `Detail is summarised: slices within ${timeText(resolution)} of each other are shown as one, and a range's tables are estimates. To see all of a part, use tachos view --from and --to.`,
    isThinned && "Stacks or counters are thinned out.",
    hidden && `${countText(hidden)} slices are nested too deeply to be drawn.`,
  ];
  return notices.filter(Boolean).join(" ");
}

function listenToFrame() {
  const [panel, darkness] = [byId("panel"), matchMedia("(prefers-color-scheme: dark)")];
  searchBox.oninput = () => searchFor(searchBox.value);
  byId("help").onclick = () => keysDialog.showModal();
  byId("theme").onclick = () => {
    const { style } = document.documentElement;
    style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : darkness.matches) ? "light" : "dark";
    changed("looks");
  };
  darkness.onchange = onresize = () => changed("looks");
  byId("splitter").onpointerdown = (press) => follow(byId("splitter"), press, (event) => (panel.style.height = `${innerHeight - event.clientY}px`));
  addEventListener("keydown", (event) => {
    const isTyping = event.target === searchBox;
    if (isTyping && event.key === "Escape") searchBox.blur();
    else if (event.key === "/" ? !isTyping : event.key === "f" && (event.ctrlKey || event.metaKey)) searchBox.select();
    else if (!isTyping && event.key === "?") keysDialog.showModal();
    else if (!isTyping && event.key === "q" && !byId("stage").hidden) panel.hidden = !panel.hidden;
    else return;
    event.preventDefault();
  });
}

const { report, timeline } = await unpack();
byId("title").textContent = byId("title").title = report.title;
byId("facts").textContent = report.facts;
document.title = `${report.title} · tachos`;
byId("findings").append(...report.findings.map(card));
const notice = timeline && noticeFor(timeline, report.notice);
Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
byId("stage").hidden = !timeline?.groups.length;
listenToFrame();
if (timeline?.groups.length) {
  const view = new TimelineView(timeline);
  state.duration = Math.max(timeline.duration, 20);
  show(report.kept ? state.duration - report.kept : 0, state.duration);
  listen(view);
  showTabs([...timelineTabs(view), ...reportTabs(report)]);
} else {
  showTabs(report.changes ? diffTabs(report) : reportTabs(report));
}
changed("looks");
requestAnimationFrame(() => (document.body.dataset.drawn = String(performance.now())));
