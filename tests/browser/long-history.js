// Goes back past what memory holds, and chooses between two clusters, on the scene of the system test `page::search`.

import assert from "node:assert/strict";

import { launch, openPage, runSteps } from "./chromium.js";

const browser = await launch();
const faults = [];
const page = await openPage(browser, faults);
const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

await runSteps(browser, page, faults, {
  async "the events from before the log was lost can be found and opened"() {
    await page.goto(`http://${process.env.LIVE}/?cluster=lab&label=app%3Dbench&name=c-7`);
    await shows(".plot .span.gap");
    await page.getByRole("link", { name: "Show the events before that" }).click();
    await page.locator("a.row", { hasText: "created" }).click();
    await shows(".panel .diff", "name: c-7");
    await page.getByRole("link", { name: "History of this object" }).click();
    await Promise.all(["created", "updated"].map((action) => shows("main a.row", action)));
  },

  async "the filter for the cluster completes with counts, is exact, and survives a reload"() {
    await page.goto(`http://${process.env.LIVE}/?kind=cm`);
    await Promise.all([shows("a.row", /edge.*at-the-edge|at-the-edge.*edge/s), shows("a.row", "configmap/c-")]);
    await page.getByRole("combobox", { name: "Cluster" }).click();
    await page.getByRole("option", { name: /^lab \d+$/ }).waitFor();
    await page.getByRole("option", { name: "edge 1" }).click();
    await shows(".summary", /^1 event\b/);
    await page.reload();
    await shows("a.row", "at-the-edge");
    assert.equal(await page.locator("a.row").count(), 1);
    await page.goto(`http://${process.env.LIVE}/?kind=cm&cluster=lab`);
    await shows("a.row", "configmap/c-");
    assert.doesNotMatch(await page.locator("main").textContent(), /at-the-edge/);
  },
});
