import { chromium } from "playwright-core";

const QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

/** A page that collects what must never happen: errors, dialogs, and requests to any host but these. */
export async function openPage(...hosts) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });
  const page = await browser.newPage({ viewport: { width: 1440, height: 860 }, locale: "en-GB" });
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (request) => hosts.includes(new URL(request.url()).host) || faults.push(request.url()));
  return { browser, page, faults };
}

export async function drag(page, from, to) {
  const { x, y, width } = await page.locator("#chart").boundingBox();
  await page.mouse.move(x + width * from, y + 40);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + 40, { steps: 5 });
  await page.mouse.up();
}
