// Starts Chromium for the dashboard's tests. It can reach loopback only.

import assert from 'node:assert/strict';
import {createRequire} from 'node:module';
import {createInterface} from 'node:readline';

const {chromium} = createRequire(import.meta.url)(process.env.PLAYWRIGHT);

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking', '--disable-component-update', '--disable-sync',
    '--no-proxy-server', '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});
export const context = await browser.newContext({viewport: {width: 1200, height: 720}});
context.setDefaultTimeout(Number(process.env.PATIENCE ?? 60000));
process.setUncaughtExceptionCaptureCallback(async error => {
  console.error(error);
  for (const page of context.pages()) await shoot(page, 'failure').catch(() => {});
  process.exit(1);
});

// Opens a link, and returns the page with a check that nothing went wrong in it.
export async function open(link) {
  const page = await context.newPage(), faults = [];
  page.on('pageerror', error => faults.push(String(error)));
  page.on('console', message => message.type() === 'error' && faults.push(message.text()));
  page.on('dialog', dialog => faults.push('dialog: ' + dialog.message()));
  page.on('request', request => request.url().startsWith(new URL(link).origin + '/glassroom/') || faults.push('fetched ' + request.url()));
  await page.goto(link);
  return {
    page,
    clean: (expected = /$^/) => assert.deepEqual(faults.filter(fault => !expected.test(fault)), []),
    see: (selector, hasText) => page.locator(selector, {hasText}).filter({visible: true}).first().waitFor(),
    gone: (selector, hasText) => page.locator(selector, {hasText}).filter({visible: true}).first().waitFor({state: 'detached'}),
    button: name => page.getByRole('button', {name, exact: true}),
    file: name => page.locator('.changes .file', {has: page.locator('summary', {hasText: name})}),
    answer: name => page.getByRole('dialog').getByRole('button', {name, exact: true}).dblclick(),
  };
}

export async function shoot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({path: `${process.env.SCREENSHOTS}/${name}.png`});
}

// Checks the page at the widths of half a screen and of a phone. Each of the selectors must be whole and within the width.
export async function narrow(page, name, ...selectors) {
  const before = page.viewportSize();
  for (const [width, height] of [[800, 720], [390, 844]]) {
    await page.setViewportSize({width, height});
    await shoot(page, `${name}-${width}`);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    for (const selector of selectors) {
      const boxes = await page.locator(selector).first().evaluate(element => [...element.getClientRects()].map(box => box.toJSON()));
      assert.ok(boxes.length > 0 && boxes.every(box => box.left >= 0 && box.right <= width),
        `${selector} is off the screen at ${width} px`);
      if (selector.includes('.whole')) assert.ok(boxes.length === 1 && boxes[0].height < 25, `${selector} is broken at ${width} px`);
    }
  }
  await page.setViewportSize(before);
}

let replies;

// Has the Go test take one of its steps. "host" runs a script in the project.
export async function step(name, text = '') {
  replies ??= createInterface({input: process.stdin})[Symbol.asyncIterator]();
  console.log(JSON.stringify({step: name, text}));
  return JSON.parse((await replies.next()).value);
}

export async function finish() {
  await browser.close();
  process.stdin.destroy();
}
