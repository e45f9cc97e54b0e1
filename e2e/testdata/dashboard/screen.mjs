// Watches a desktop that shows a green page: in the dashboard, and through the stream of E2B's SDK.

import assert from 'node:assert/strict';
import {context, finish, narrow, open, shoot} from './browser.mjs';

const {LINK, RUN, ENDED, STREAM} = process.env;
const shows = (page, green) => page.waitForFunction(green => {
  const canvas = document.querySelector('canvas[width="900"]');
  return canvas && (canvas.getContext('2d').getImageData(100, 500, 1, 1).data.join() === '0,200,0,255') === green;
}, green, {polling: 200});

const {page, clean, see} = await open(LINK);
await see('.tabs a', 'Timeline');
await page.evaluate(run => location.assign(`#/runs/${run}`), RUN);
await page.getByRole('link', {name: 'Screen'}).click();
await shows(page, true);
await see('.screen', '900 × 600');
await shoot(page, 'screen');
await narrow(page, 'screen', '.screen canvas');

// The SDK's link is for a server with TLS. Its page is noVNC, which connects over WebSocket.
const link = Object.assign(new URL(STREAM), {protocol: 'http:', port: new URL(LINK).port}), wrong = new URL(link);
wrong.searchParams.set('password', 'wrong');
const viewer = await context.newPage();
await viewer.goto(wrong.href);
await viewer.getByText('password check failed').waitFor({state: 'attached'});
assert.equal(await viewer.locator('canvas[width="900"]').count(), 0);
await viewer.goto(link.href);
await shows(viewer, true);
await shoot(viewer, 'stream');

// A key that is pressed in the stream reaches the desktop, and the dashboard follows.
await viewer.locator('canvas[width="900"]').click();
await viewer.keyboard.press('Control+t');
await page.bringToFront();
await shows(page, false);

await page.evaluate(run => location.assign(`#/runs/${run}/screen`), ENDED);
await see('.screen', 'has ended');
await page.getByRole('link', {name: 'Timeline'}).click();
await page.getByRole('link', {name: 'Screen'}).waitFor({state: 'hidden'});
clean();
await finish();
