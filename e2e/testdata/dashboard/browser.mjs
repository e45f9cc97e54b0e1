// Starts Chromium for the dashboard's tests. It can reach loopback only.

import assert from 'node:assert/strict';
import {createRequire} from 'node:module';

const {chromium} = createRequire(import.meta.url)(process.env.PLAYWRIGHT);

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking', '--disable-component-update', '--disable-sync',
    '--no-proxy-server', '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});
export const context = await browser.newContext({viewport: {width: 1200, height: 720}});
context.setDefaultTimeout(60000);

// Opens a link, and returns the page with a check that nothing went wrong in it.
export async function open(link) {
  const page = await context.newPage(), faults = [];
  page.on('pageerror', error => faults.push(String(error)));
  page.on('console', message => message.type() === 'error' && faults.push(message.text()));
  page.on('dialog', dialog => faults.push('dialog: ' + dialog.message()));
  page.on('request', request => request.url().startsWith(new URL(link).origin + '/glassroom/') || faults.push('fetched ' + request.url()));
  await page.goto(link);
  return {page, clean: () => assert.deepEqual(faults, [])};
}

export async function shoot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({path: `${process.env.SCREENSHOTS}/${name}.png`});
}
