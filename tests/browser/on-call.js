// The jobs of an engineer on call, on the scene of the system test `page::on_call`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { drag, inspect, lab, launch, openPage, runSteps } from "./chromium.js";

const { LIVE, ARCHIVED } = process.env;
const browser = await launch();
const faults = [];
// The server is in UTC.
const page = await openPage(browser, faults, { timezoneId: "Asia/Kolkata" });

const open = (query, host = LIVE) => page.goto(`http://${host}/?${query}`);
const having = (selector, ...texts) => texts.reduce((all, hasText) => all.filter({ hasText }), page.locator(selector)).first();
const row = (...texts) => having("main a.row", ...texts);
const shows = (selector, ...texts) => having(selector, ...texts).waitFor();
const param = (name) => new URL(page.url()).searchParams.get(name);
const focused = () => page.evaluate(() => document.activeElement.dataset.sequence ?? document.activeElement.className);
const clipboard = () => page.evaluate(() => navigator.clipboard.readText());
const kubectl = (line, user = "ann") => lab(`kubectl ${user} ${line}`);

async function search(text) {
  const answered = page.waitForResponse(/api\/events\?/);
  await open(`q=${encodeURIComponent(text)}&source=k8s&all=yes`);
  await answered;
  await shows(".summary", "event");
  return page.locator("main a.row .about").evaluateAll((all) => all.map((about) => [...about.childNodes].map((part) => part.textContent).join(" ")));
}

async function openEvent(query, ...texts) {
  await open(query);
  await row(...texts).click();
  await shows(".panel .facts");
}

await runSteps(browser, page, faults, {
  async "words mean exactly the namespace, the kind, the image or the user"() {
    for (const text of ["shop", "-n shop"]) {
      const found = await search(`${text} deploy created`);
      assert.ok(found.length === 4 && found.every((about) => about.endsWith(" shop")), `${text}: ${found}`);
    }
    const others = await search("-pod -rs -event created podinfo");
    assert.ok(others.includes("deployment/podinfo shop") && !others.some((about) => about.startsWith("pod/")), `${others}`);
    assert.deepEqual(await search("svc deleted"), ["service/cart shop"]);
    assert.ok((await search("checkout:2024.11.2 deploy")).includes("deployment/checkout shop"));
    assert.deepEqual(await search("bob deleted"), ["deployment/cart shop"]);
    assert.ok((await search("bob delete")).includes("deployment/cart shop"));
    assert.ok((await search("odinf deploy")).includes("deployment/podinfo shop"));
  },

  async "filters complete with counts, by keyboard"() {
    await open("kind=deploy&action=created");
    await page.getByRole("combobox", { name: "Namespace" }).pressSequentially("sho");
    await page.waitForFunction(() => document.querySelector("#options")?.innerText.replace(/\s+/g, " ") === "shop 4 shop-staging 1 workshop 1");
    await inspect(page, "filters");
    for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
    await shows(".summary", /^4 events/);
    assert.equal(param("namespace"), "shop");
  },

  async "the filters for user, label and function are exact"() {
    const deletions = "kind=deploy,svc&action=deleted&source=k8s";
    await kubectl("label deploy/podinfo tier=front");
    for (const [query, name, value, other, found] of [
      [deletions, "User", "bob", "ann", "deployment/cart"],
      ["kind=deploy&action=updated", "Label", "tier=front", "tier=fro", "deployment/podinfo"],
      ["kind=svc&action=applied", "Function", "cascade-cleaner", "toleration-patcher", "service/cart"],
    ]) {
      await open(query);
      const filter = page.getByRole("combobox", { name });
      await filter.fill(other);
      await filter.press("Enter");
      await shows(".summary", /^0 events/);
      await filter.fill(value);
      await filter.press("Enter");
      await Promise.all([shows(".summary", /^1 event\b/), row(found).waitFor()]);
    }
  },

  async "a view says what it is loading"() {
    const asked = new Promise((resolve) => page.route(/api\/events\?/, resolve, { times: 1 }));
    await open("kind=deploy");
    await shows("[role=status]", "Loading events");
    await (await asked).continue();
    await row("deployment/checkout").waitFor();
  },

  async "a rollout is one row that opens"() {
    await open("namespace=shop&status=no");
    const rollout = having("main li", "deployment/checkout", "2024.11.1", "2024.11.2");
    await rollout.getByRole("button", { name: /Rollout: .*pods? created/ }).click();
    await page.reload();
    await rollout.locator(".rollout a.row", { hasText: "replicaset/checkout" }).first().waitFor();
    assert.equal(await page.locator('[aria-label="Events"] > li > a.row', { hasText: "replicaset/checkout" }).count(), 0);
    await inspect(page, "timeline");
  },

  async "a diff shows the words that changed"() {
    await openEvent("namespace=shop&status=no", "deployment/checkout", "2024.11.2");
    assert.deepEqual(await page.locator(".panel :is(del, ins)").allTextContents(), ["1", "2"]);
    await shows(".panel [aria-label=Effects] a.row", "replicaset/checkout");
    await inspect(page, "event");
    await page.getByRole("link", { name: "Unified" }).click();
    await shows(".diff:not(.split)");
    await openEvent("name=catalog&action=updated", "rules");
    assert.deepEqual(await page.locator(".panel :is(del, ins)").allTextContents(), ["old", "new"]);
    assert.ok((await page.locator(".panel .diff").innerText()).length < 2000);
    await openEvent("name=catalog&action=updated", "DB_PASSWORD", "redacted value changed");
    await shows(".panel .side.ins", "a redacted value changed");
  },

  async "a deletion names who asked for it, or the function and its cause"() {
    await openEvent("action=deleted&kind=deploy", "deployment/cart", "bob (sure)");
    await shows(".panel .facts", "bob", "names this very object");
    await shows(".panel [aria-label=Effects] a.row", "applied", "service/cart");
    await openEvent("action=deleted&kind=svc", "service/cart", "cascade-cleaner");
    await shows(".panel [aria-label=Cause] a.row", "deleted", "deployment/cart");
    await inspect(page, "deletion");
  },

  async "a manifest is what restore prints"() {
    for (const name of ["deployment/cart", "service/cart"]) {
      await openEvent("action=deleted&namespace=shop&all=yes", name);
      await page.getByRole("link", { name: "Manifest" }).click();
      await page.getByRole("button", { name: "Copy the command" }).click();
      const printed = await lab(await clipboard());
      await page.getByRole("button", { name: "Copy the manifest" }).click();
      assert.equal(await clipboard(), printed);
      const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Download" }).click()]);
      assert.equal(readFileSync(await download.path(), "utf8"), printed);
      if (name.startsWith("service")) continue;
      assert.ok(printed.includes("\tindented") && printed.includes("x".repeat(3500)), printed);
      await Promise.all([shows(".panel mark", "[redacted]"), shows(".panel .notice", "DB_PASSWORD")]);
      await inspect(page, "manifest");
    }
    await openEvent("name=checkout&action=updated", "2024.11.2");
    await page.getByRole("button", { name: "Copy the command" }).click();
    assert.match(await lab(await clipboard()), /\+ .*image: .*2024\.11\.1/);
  },

  async "lanes show lives, warnings and the writes of functions"() {
    await open("view=lanes&namespace=shop&kind=deploy,svc,pods");
    await having(".lane", "pod/checkout").locator(".mark.warning").first().waitFor();
    await having(".lane", "deployment/podinfo").locator(".mark.function").waitFor();
    await inspect(page, "lanes");
    await having(".lane", "service/cart").locator(".mark.deleted").click();
    await shows(".panel h2", "deleted", "service/cart");
  },

  async "fields say who set them, and two moments can be compared"() {
    await open("view=object&object=k8s.lab.apps.deployment.shop.checkout&status=no");
    const created = await page.locator("main a.row:has(.badge.created) time").getAttribute("datetime");
    await inspect(page, "history");
    await page.getByRole("link", { name: "Fields" }).click();
    await shows("tr", "containers[checkout].image", "bob (sure)");
    await inspect(page, "fields");
    await open(`view=compare&namespace=shop&kind=deploy,svc&status=no&from=${created}`);
    await Promise.all([shows(".difference", "removed", "deployment/cart"), shows(".difference", "changed", "deployment/checkout", "2024.11.2")]);
    await inspect(page, "compare");
  },

  async "each function has its state, plans, logs and source"() {
    await kubectl(`patch function/broken --type merge -p ${JSON.stringify({ spec: { source: "export const meta = {" } }).replaceAll(" ", "\\u0020")}`);
    await open("view=functions");
    await shows("tr", "shop/broken", "Invalid", "broken.js:1");
    await shows("tr", "cascade-cleaner", "Running");
    await inspect(page, "functions");
    await page.getByRole("link", { name: "shop/broken" }).click();
    await shows(".alarm", "is not ready", "Mend the line", "wakeline fn logs shop.broken");
    await page.getByRole("link", { name: "Source" }).click();
    await shows("pre", "export const meta = {");
    await inspect(page, "function");
    await open("view=functions&fn=shop.greeter&tab=logs");
    await row("Hello, catalog").waitFor();
    await open("view=functions&fn=toleration-patcher&tab=plans");
    await row("planned", "deployment/podinfo").click();
    await shows(".panel .side.ins", "key: spot");
    await kubectl("delete function/broken");
  },

  async "the text of objects stays text"() {
    await openEvent("q=img", "<img src=x onerror=alert(1)>");
    await shows(".panel .diff", "<img src=x onerror=alert(1)>");
    await page.getByRole("link", { name: "Manifest" }).click();
    await shows(".panel .command", "'role.rbac.authorization.k8s.io/<img src=x onerror=alert(1)>'");
    assert.equal(await page.locator("img").count(), 0);
  },

  async "names are readable on a phone"() {
    await open("namespace=shop&status=no");
    for (const width of [390, 600]) {
      await page.setViewportSize({ width, height: 860 });
      const about = row("deployment/checkout").locator(".about");
      assert.ok(await about.evaluate((name) => name.clientWidth > 200 && name.scrollWidth <= name.clientWidth));
    }
    await page.setViewportSize({ width: 1440, height: 860 });
  },

  async "the focus goes to an event and comes back, while events arrive"() {
    await page.mouse.move(0, 0);
    await open("kind=deploy&namespace=shop&status=no");
    await row().waitFor();
    for (const key of ["j", "j"]) await page.keyboard.press(key);
    const sequence = await focused();
    await page.keyboard.press("Enter");
    await shows(".panel .facts");
    assert.equal(await focused(), "panel");
    // A screen reader reads text that wraps in so narrow a box letter by letter.
    assert.equal(await page.locator(".visually-hidden").first().evaluate((text) => getComputedStyle(text).whiteSpace), "nowrap");
    await kubectl("label deploy/catalog round=1");
    await row("labels.round").waitFor();
    assert.equal(await focused(), "panel");
    await page.keyboard.press("Escape");
    await page.waitForFunction((wanted) => document.activeElement.dataset.sequence === wanted, sequence);
  },

  async "a live list keeps selections, and moves nothing under the pointer"() {
    // The banner of the broken Function takes a moment to go.
    await page.locator(".banner").waitFor({ state: "detached" });
    const first = row("labels.round");
    await first.hover();
    await first.locator(".about").selectText();
    const before = [await first.boundingBox(), await page.evaluate(() => String(getSelection()))];
    await kubectl("label deploy/catalog held=back");
    const button = page.getByRole("button", { name: "Show 1 new event" });
    await button.waitFor();
    assert.deepEqual([await first.boundingBox(), await page.evaluate(() => String(getSelection()))], before);
    await button.click();
    await row("labels.held").waitFor();
  },

  async "an open history follows"() {
    await open("view=object&object=k8s.lab.apps.deployment.shop.catalog");
    await shows(".summary", ", live");
    await page.mouse.move(0, 0);
    await kubectl("label deploy/catalog follows=yes", "bob");
    await row("labels.follows", "bob (sure)").waitFor();
  },

  async "Back, pages, zooming and bad addresses make sense"() {
    await open("");
    await row().waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type("cart");
    await page.waitForURL(/q=cart/);
    assert.match(await page.title(), /cart · Timeline · Wakeline$/);
    await page.goBack();
    await page.waitForFunction(() => document.getElementById("q").value === "");
    await page.getByRole("link", { name: "Older" }).click();
    await page.getByRole("link", { name: "Newest" }).waitFor();
    assert.equal(await page.evaluate(() => scrollY), 0);
    await drag(page, 0.6, 0.01);
    await page.waitForURL(/from=.*to=/);
    assert.ok(param("from") < param("to") && !param("before"));
    for (const [query, said] of [
      ["from=1h&to=2h", "after “to”"],
      ["event=999999", "There is no such event"],
      ["event=abc", "give an event's number"],
      ["from=yesterday", "write a time ago"],
      ["to=-000001-01-01T00:00:00Z", "between the years"],
      ["q=--newer", "does not know the flag"],
      ["kind=deploymnt", "did you mean"],
      ["view=object&object=nothing", "There is no such object"],
    ]) {
      await open(query);
      await shows(".notice.error", said);
    }
    await open("from=2020-01-01&to=2020-01-02");
    await shows(".empty", "No event fits", "Not watched before");
    await inspect(page, "empty");
  },

  async "an archive says that it is one"() {
    await open("q=deploy/cart+deleted", ARCHIVED);
    await shows(".banner", "This is an archive", "all.jsonl");
    await row("bob").click();
    await shows(".panel .diff", "name: cart");
    assert.match(await page.title(), /^deployment\/cart deleted · .* · Archive · Wakeline$/);
    assert.doesNotMatch(await page.locator(".summary").innerText(), /live/);
  },

  async "a dead letter and a stopped function raise alarms"() {
    await open("view=health");
    await shows(".notice.good", "Nothing is wrong");
    await lab("publish junk");
    await shows(".alarm", "cascade-cleaner has failed", "since", "cannot be read", "wakeline dead-letters retry");
    await inspect(page, "health");
    await open("view=functions&fn=cascade-cleaner&tab=letters");
    await row("failed", "cannot be read").waitFor();
    await lab("stop patcher");
  },

  async "a stopped bridge raises an alarm, and a change in the gap has no exact time"() {
    await open("kind=deploy&name=catalog");
    await shows(".summary", ", live");
    await kubectl("label deploy/podinfo waits=yes");
    await lab("stop bridge");
    await Promise.all([shows(".banner", "The bridge is not running, since"), shows(".summary", "not live"), shows(".state", "Not live")]);
    await inspect(page, "alarm");
    await kubectl("label deploy/catalog unseen=yes");
    await lab("start bridge too late to resume");
    await row("labels.unseen", /between .* and /).click();
    await shows(".panel .facts", /between \d{4}-.* and \d{4}-/, "Asia/");
    await shows(".plot .span.gap");

    await page.getByRole("link", { name: "History of this object" }).click();
    // A new row has no `innerText` until the browser has painted it.
    const [, from] = (await row("labels.unseen").locator("time").textContent()).match(/between (.+) and/);
    await page.locator(".notes summary").click();
    await shows(".notes li", "A gap", `from ${from} to`);
    await page.getByLabel("Time zone").selectOption("UTC");
    await shows(".panel .facts", "(UTC)");
    assert.doesNotMatch(await page.locator("main").textContent(), new RegExp(from));
    await open("view=health");
    await shows(".alarm", "toleration-patcher is not running", "Start it");
    await open("view=functions&fn=toleration-patcher");
    await shows("main p", /Lag: [1-9]/);
    await open("view=lanes&kind=deploy&name=catalog");
    await shows(".lane .span.gap");
  },

  async "while NATS is down, a row shows its own diff or an error"() {
    await openEvent("kind=deploy&name=catalog", "labels.follows");
    await lab("stop nats");
    const from = new Date().toISOString();
    await kubectl("label deploy/catalog while=down");
    const to = new Date(Date.now() + 300).toISOString();
    await shows(".banner", "NATS cannot be reached");
    await row("labels.held").click();
    await shows(".panel .notice.error", "NATS cannot be reached");
    assert.equal(await page.locator(".panel .diff").count(), 0);
    await lab("start nats");
    await shows(".panel .diff", "held");
    await open(`kind=deploy&name=catalog&source=k8s&from=${from}&to=${to}`);
    await row("labels.while").waitFor();
    const printed = await lab(`wakeline events deploy/catalog -n shop --source k8s --since ${from} --until ${to} -o json`);
    assert.equal(await page.locator("main a.row").count(), printed.trim().split("\n").length);
  },

  async "a lost API server is named as the cause"() {
    await open("");
    await shows(".state", /^Live/);
    await lab("stop api-server");
    await Promise.all([shows(".banner", "cannot read the API server"), shows(".summary", "not live")]);
    await lab("stop page");
    await shows(".banner", "Nothing here is newer than", "gives no answer");
  },
});
