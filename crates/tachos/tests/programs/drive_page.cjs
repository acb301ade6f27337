// Uses a page as a person would: `node drive_page.cjs PAGE SCENE`. Any error or request fails it.
const assert = require("node:assert/strict");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const frames = (page) => page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
const shown = (page) => page.locator("#timeline").evaluate(({ dataset }) => [Number(dataset.start), Number(dataset.end)]);
const length = ([start, end]) => end - start;
const text = async (page, selector) => (await frames(page), page.locator(selector).innerText());
const openTab = (page, name) => page.getByRole("tab", { name, exact: true }).click();

async function press(page, key) {
  await page.keyboard.press(key);
  await frames(page);
}

const scenes = {
  async tour(page) {
    assert.match(await text(page, "#findings"), /waits for the host/);
    const [whole, box] = [await shown(page), await page.locator("#timeline").boundingBox()];
    await page.mouse.move(box.x + box.width * 0.7, box.y + 60);
    await press(page, "w");
    const closer = await shown(page);
    assert(length(closer) < length(whole));
    await press(page, "a");
    assert((await shown(page))[0] < closer[0]);
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -500);
    await page.keyboard.up("Control");
    await page.waitForFunction((most) => (({ start, end }) => end - start < most)(document.querySelector("#timeline").dataset), length(closer) / 2);
    await press(page, "f");
    assert.deepEqual(await shown(page), whole);

    await openTab(page, "Regions");
    assert.match(await text(page, "#pane"), /prepare\s+20\s/);
    await openTab(page, "CPU flames");
    const sampled = () => page.locator("canvas.flames").evaluate(({ dataset }) => Number(dataset.total));
    const all = await sampled();
    await page.mouse.move(box.x + box.width * 0.85, box.y + 80);
    await page.mouse.down();
    await page.mouse.move(box.x + box.width * 0.95, box.y + 80, { steps: 4 });
    await page.mouse.up();
    assert.match(await text(page, "#range"), /from/);
    assert(0 < (await sampled()) && (await sampled()) < all);
    await openTab(page, "Regions");
    assert.match(await text(page, "#pane"), /prepare\s+1?[1-9]\s/);
    await press(page, "Escape");

    await openTab(page, "Calls");
    await page.locator("th", { hasText: "Name" }).click();
    const names = await page.locator("#pane td:first-child").allInnerTexts();
    assert(names.length > 5);
    assert.deepEqual(names, names.toSorted((one, other) => one.localeCompare(other)));
    await openTab(page, "Heap flames");
    assert((await sampled()) > 16e6);

    await page.mouse.move(box.x + box.width / 2, box.y + 60);
    await press(page, "/");
    await page.keyboard.type("NDRange");
    assert.equal(await text(page, "#matches"), "20 matches");
    await press(page, "Enter");
    await press(page, "Escape");
    assert.equal(await text(page, "#pane h2"), "clEnqueueNDRangeKernel");
    await press(page, "]");
    assert.equal(await text(page, "#pane h2"), "work");

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.locator("#theme").click();
    assert.notEqual(await background(), light);
  },
  async names(page) {
    assert((await text(page, "body")).includes("</script><img src=x onerror=alert(1)><!-- data --> $& /* script */"));
    assert.equal(await page.locator("img").count(), 0);
  },
  async empty(page) {
    assert.match(await text(page, "#notice"), /no regions, calls, kernels or samples/);
  },
  async summarised(page) {
    assert.match(await text(page, "#notice"), /Detail is summarised/);
    await openTab(page, "Regions");
    assert.match(await text(page, "#pane"), /step\s+1,500,000\s/);
  },
  /** Prints the milliseconds until it was drawn, and the frames a second while it zooms in and out. */
  async speed(page) {
    const count = () => new Promise((done) => {
      const [began, next] = [performance.now(), (frames) => requestAnimationFrame((now) => (now < began + 1500 ? next(frames + 1) : done(frames / 1.5)))];
      next(0);
    });
    const rates = [];
    await page.mouse.move(800, 250);
    for (const key of ["w", "s"]) {
      await page.keyboard.down(key);
      rates.push(await page.evaluate(count));
      await page.keyboard.up(key);
    }
    console.log(await page.evaluate(() => document.body.dataset.drawn), Math.min(...rates));
  },
};

async function main([file, scene]) {
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: ["--disable-background-networking", "--disable-component-update"] });
  const [page, address, faults] = [await browser.newPage({ viewport: { width: 1400, height: 900 } }), pathToFileURL(file).href, []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("dialog", () => faults.push("a dialog"));
  page.on("request", (request) => request.url() !== address && !/^(blob|data):/.test(request.url()) && faults.push(request.url()));
  try {
    await page.goto(address);
    await page.waitForSelector("body[data-drawn]");
    await scenes[scene](page);
  } finally {
    await browser.close();
    console.error(...faults);
  }
  assert.deepEqual(faults, []);
}

main(process.argv.slice(2));
