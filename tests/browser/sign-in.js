// Signs in with a real OpenID Connect provider and with a token, on the scene of the system test `page::sharing`.

import assert from "node:assert/strict";

import Provider from "oidc-provider";

import { inspect, lab, launch, openPage, runSteps } from "./chromium.js";

const { HOST, PROXY, ISSUER, CLIENT_SECRET, TOKEN } = process.env;
const GROUPS = { carol: ["shop-team", "system:masters"] };
const provider = new Provider(ISSUER, {
  clients: [{ client_id: "wakeline", client_secret: CLIENT_SECRET, redirect_uris: [`https://${HOST}/auth/callback`] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, name) => ({ accountId: name, claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, groups: GROUPS[name] }) }),
});
// Its own forms would load a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
const server = provider.listen(new URL(ISSUER).port, "127.0.0.1").unref();
const browser = await launch([`--host-resolver-rules=MAP ${HOST}:443 ${PROXY}`]);
const faults = [];
const page = await openPage(browser, faults, { baseURL: `https://${HOST}/`, ignoreHTTPSErrors: true });
const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const get = (path) => page.evaluate((url) => fetch(url).then(async (answer) => [answer.status, await answer.text()]), `/api/${path}`);

await runSteps(browser, page, faults, {
  async "a stranger gets only the way to sign in"() {
    await page.goto(`https://${HOST}/auth/callback?code=made-up&state=made-up`);
    await shows(".notice.error", "Signing in failed");
    await inspect(page, "sign-in");
    assert.equal((await get("events"))[0], 401);
  },

  async "the provider sends a person back to the view that they asked for"() {
    await page.goto(`https://${HOST}/?kind=deploy`);
    await page.getByRole("link", { name: /company account/ }).click();
    await page.locator("[name=login]").fill("carol");
    await page.locator("[name=password]").fill("any");
    await page.getByRole("button", { name: "Sign-in" }).click();
    await page.getByRole("button", { name: "Continue" }).click();
    await shows("a.row", "deployment/checkout");
    await shows("header", "oidc:carol@example.com");
    assert.equal(page.url(), `https://${HOST}/?kind=deploy`);
    const cookies = await page.context().cookies(page.url());
    assert.ok(cookies.length > 0 && cookies.every(({ secure, httpOnly }) => secure && httpOnly), JSON.stringify(cookies));
    await inspect(page, "signed-in");
  },

  async "nothing of another team is in the rows, the counts, the completions or the live list"() {
    await lab("kubectl ann label deploy/payroll -n private private=yes");
    await lab("kubectl ann label deploy/checkout seen=yes");
    await shows("a.row", "labels.seen");
    const own = await lab("wakeline events deploy -n shop --source k8s -o json");
    await shows(".summary", new RegExp(`^${own.trim().split("\n").length} events`));
    const fields = ["cluster", "namespace", "kind", "name", "action", "label", "user", "function"].map((field) => `values/${field}`);
    for (const path of ["events?all=yes&limit=500", "lanes", "compare?from=1h&namespace=shop", "compare?from=1h&namespace=private", "health?all=yes", "functions", ...fields]) {
      const [status, text] = await get(path);
      assert.ok(status === 200 && !/private|payroll|rolebinding|kube-system/i.test(text), `${path}: ${text}`);
    }
    // That a name is whole only in another namespace must not show.
    assert.match((await get("events?q=check"))[1], /checkout/);
    const { sequence } = JSON.parse((await lab("wakeline events deploy/payroll -n private -o json")).split("\n")[0]);
    const [event, object] = [`events/${Number(sequence)}`, "k8s.lab.apps.deployment.private.payroll"];
    for (const path of [event, `${event}/links`, `${event}/manifest`, `objects/${object}/history`, `objects/${object}/fields`, `compare?from=1h&object=${object}`]) {
      assert.equal((await get(path))[0], 404, path);
    }
  },

  async "a token shows what its account may list"() {
    await page.getByRole("button", { name: /Sign out/ }).click();
    for (const token of ["made-up", TOKEN]) {
      await page.getByLabel("Kubernetes token").fill(token);
      await page.getByRole("button", { name: /with the token/ }).click();
      await (token === TOKEN ? shows("a.row", "deployment/payroll") : shows(".notice.error", "does not accept"));
    }
    assert.doesNotMatch(await page.locator("main").textContent(), /checkout/);
    assert.deepEqual(await page.evaluate(() => [document.cookie, localStorage.length]), ["", 0]);
  },
});
server.close();
