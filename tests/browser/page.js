// Run by the system test `real_browser`. With SCREENSHOTS set to a folder, it also leaves pictures there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { drag, openPage } from "./chromium.js";

const { LIVE, ARCHIVED, KUBECTL, SCREENSHOTS } = process.env;
const { browser, page, faults } = await openPage(LIVE, ARCHIVED);
const row = (within, ...texts) => texts.reduce((rows, hasText) => rows.filter({ hasText }), page.locator(`${within} .rows a`)).first();
const count = async () => parseInt((await page.locator("#count").textContent()).replace(",", ""));
const shown = (action) => Promise.all([page.waitForResponse(/api\/events\?/).then((response) => response.finished()), action()]);
const query = (name) => new URL(page.url()).searchParams.get(name);

async function shoot(name) {
  const backgrounds = [];
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png` });
  }
  assert.notEqual(...backgrounds);
}

try {
  for (const host of [ARCHIVED, LIVE]) {
    await page.goto(`http://${host}/`);
    await page.locator("#chart .span.gap").waitFor();

    // By keyboard alone: filter, move, open, close.
    await page.keyboard.press("/");
    await page.keyboard.type("Service cart -deleted -started");
    await page.locator("#count", { hasText: /^2 events/ }).waitFor();
    for (const key of ["Enter", "j", "k", "Enter"]) await page.keyboard.press(key);
    await row("#chain", "deleted", "deployment/cart").waitFor();
    await row("#chain", "applied", "ingress/cart").waitFor();
    await page.reload();
    await row("#chain", "applied", "service/cart").waitFor();
    assert.equal(await page.getByLabel("Filter").inputValue(), "Service cart -deleted -started");
    await page.keyboard.press("Escape");
    await page.locator("#detail").waitFor({ state: "hidden" });
    await page.goBack();
    await page.locator("#detail").waitFor();

    await page.goto(`http://${host}/?q=deployment+checkout&action=updated`);
    await row("#timeline", "checkout:2").click();
    await page.getByText("History of this object").click();
    await row("#history", "applied", "toleration-patcher").waitFor();
    const changed = page.locator(".comparison tr", { has: page.locator("ins", { hasText: "checkout:2" }) });
    assert.match(await changed.locator("del").textContent(), /image: app/);
  }
  await shoot("history");

  await page.goto(`http://${LIVE}/?q=role+img`);
  await row("#timeline", "<img src=x onerror=alert(1)>").click();
  await page.locator(".comparison", { hasText: "<img src=x onerror=alert(1)>" }).waitFor();
  assert.equal(await page.locator("img").count(), 0);

  await page.goto(`http://${LIVE}/?q=-status+-pod.+-replicaset+-started`);
  await row("#timeline", "updated", "deployment/checkout", "tolerations").click();
  await page.locator(".comparison ins", { hasText: "key: spot" }).waitFor();
  await page.goto(`http://${LIVE}/?q=shop+-status+-replicaset+-started&event=${query("event")}`);
  await page.locator(".comparison ins", { hasText: "key: spot" }).waitFor();
  await row("#timeline").waitFor();
  await shoot("timeline");

  await page.goto(`http://${LIVE}/`);
  execFileSync(KUBECTL, ["-n", "shop", "create", "configmap", "fresh"]);
  await row("#timeline", "created", "configmap/fresh").waitFor();
  await shoot("list");
  const all = await count();
  await shown(() => drag(page, 0.6, 0.01));
  await page.waitForFunction(() => !document.getElementById("count").textContent.includes("live"));
  assert.ok(Number(query("from")) < Number(query("to")) && (await count()) > 0 && (await count()) < all);

  await page.locator("#to-health").click();
  await row("#health", "failed", "cannot be read").waitFor();
  await page.locator("#health tr", { hasText: "lab_cascade-cleaner" }).getByText("listening").waitFor();
  await page.locator("#health .notes", { hasText: "A gap" }).waitFor();
  assert.equal(query("view"), "health");
  await shoot("health");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
