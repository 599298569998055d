// Run by the benchmark. Prints the median milliseconds from each action to its painted result, and the longest frame.

import assert from "node:assert/strict";

import { drag, openPage } from "./chromium.js";

const { browser, page, faults } = await openPage(process.env.LIVE);
const figures = {};

async function time(name, answer, action) {
  const start = performance.now();
  await Promise.all([page.waitForResponse(answer).then((response) => response.finished()), action()]);
  await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => requestAnimationFrame(painted))));
  (figures[name] ??= []).push(performance.now() - start);
}

try {
  await page.goto(`http://${process.env.LIVE}/`);
  await page.locator("#count", { hasText: "live" }).waitFor({ timeout: 600_000 });
  await page.evaluate(() => {
    globalThis.longest = 0;
    const note = (tasks) => (globalThis.longest = Math.max(globalThis.longest, ...tasks.getEntries().map((task) => task.duration)));
    new PerformanceObserver(note).observe({ type: "longtask" });
  });
  for (let round = 1; round <= 5; round++) {
    await time("filter", new RegExp(`q=team-${round}`), () => page.getByLabel("Filter").fill(`team-${round}`));
    await time("drag", /from=/, () => drag(page, 0.02, 0.3));
    await time("open", /api\/events\/\d+$/, () => page.locator("#events a").nth(round).click());
    await page.keyboard.press("Escape");
    await page.getByText("All time").click();
  }
  assert.deepEqual(faults, []);
  const medians = Object.entries(figures).map(([name, all]) => [name, all.sort((a, b) => a - b)[2]]);
  console.log(JSON.stringify({ ...Object.fromEntries(medians), longest: await page.evaluate(() => globalThis.longest) }));
} finally {
  await browser.close();
}
