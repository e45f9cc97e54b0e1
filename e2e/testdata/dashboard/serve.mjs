// Opens a sandbox's own pages in the tab that holds the token of the dashboard of `glassroom serve`.

import assert from 'node:assert/strict';
import {createHash} from 'node:crypto';
import {browser, open, shoot} from './browser.mjs';

const {LINK, KEY, SANDBOX, ACCESS} = process.env;
const link = new URL(LINK), token = link.hash.slice('#token='.length);
const {page, clean} = await open(LINK);
const opened = () => page.locator('.command', {hasText: SANDBOX}).waitFor();
await opened();
await page.locator('.events tr', {hasText: 'http.server'}).first().waitFor();
await shoot(page, 'serve');
clean();

// A preview's script runs, in an origin of its own.
const preview = `http://3000-${SANDBOX}.preview.test:${link.port}`;
await page.goto(preview);
assert.equal(await page.title(), 'ran with 0');
const call = url => page.evaluate(([url, token]) => fetch(url, {headers: {Authorization: 'Bearer ' + token}}).then(r => r.status, () => 'refused'), [url, token]);
assert.equal(await call(link.origin + '/glassroom/v1/runs'), 'refused');
assert.equal(await call(preview + '/glassroom/v1/runs'), 404, "on its own name, only the sandbox's server answers");

// A signed URL has the dashboard's host and port, so what it serves gets no origin and runs nothing.
const path = '/home/user/index.html';
const signature = 'v1_' + createHash('sha256').update(`${path}:read:user:${ACCESS}`).digest('base64').replace(/=+$/, '');
await page.goto(`${link.origin}/files?${new URLSearchParams({path, username: 'user', signature})}`);
assert.match(await page.content(), /made inside/);
assert.equal(await page.title(), '');
assert.equal(await page.evaluate(() => origin), 'null');

// The token was in this tab all along.
await page.goto(link.origin);
await opened();
assert.equal(await call(link.origin + '/glassroom/v1/runs'), 200);

await page.goto(`${link.origin}/glassroom/#token=${KEY}`);
await opened();
assert.equal(await page.evaluate(() => sessionStorage.getItem('glassroom.token')), KEY);

await browser.close();
