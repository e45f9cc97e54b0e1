// Uses the dashboard of `glassroom ui` as a person would, while the run "agent" waits for an approval.

import assert from 'node:assert/strict';
import {once} from 'node:events';
import {existsSync, readFileSync} from 'node:fs';
import {createServer} from 'node:http';
import {browser, context, open, shoot} from './browser.mjs';

const link = new URL(process.env.LINK), token = link.hash.slice('#token='.length);
const applied = name => existsSync(`${process.env.PROJECT}/${name}`);
const {page, clean, see, button, file} = await open(link.href);

// The sandbox's text is there to read, and none of it acts.
async function inert() {
  await see('main', '<img src=x onerror=alert(1)>\\u202egpj.exe');
  assert.equal(await page.locator('main img').count(), 0);
  assert.doesNotMatch(await page.locator('body').textContent(), /[\u202e\x1b]/);
}

// The live run opens first, and the token leaves the address.
await see('h1', 'agent');
await see('.title .badge', 'running');
await see('.plot.spend', '$2.00');
assert.ok(!page.url().includes(token));
assert.deepEqual(await context.cookies(), []);
await see('.events tr', 'waiting for an answer');
await inert();
assert.equal(await page.locator('.events tr.warn').count(), 0);

// A second tab answers, by keyboard, while the first goes on following.
const second = await open(link.href);
await second.page.getByText('1 waiting for approval').waitFor();
await second.page.keyboard.press('a');
const cards = second.page.locator('.approval');
assert.match(await cards.first().locator('pre').textContent(), /^POST https:\/\/api\.test:\d+\/send\n[^]*\n\none <img src=x onerror=alert\(1\)>\\u202egpj\.exe\\x1b\[2J$/);
const approve = cards.first().getByRole('button', {name: 'Approve once'});
await approve.click({trial: true});
const place = await approve.boundingBox();
await approve.press('Enter');
await cards.nth(1).locator('pre', {hasText: /two$/}).waitFor();
assert.deepEqual(await approve.boundingBox(), place, 'the next request must not slide under the pointer');
assert.ok(await approve.isDisabled());
await shoot(second.page, 'approvals');
await cards.nth(1).getByRole('button', {name: 'Reject', exact: true}).click();
await second.page.getByText('No request is waiting').waitFor();
second.clean();
await second.page.close();

await see('.title .badge', 'exited 0');
await see('.events tr', 'run.end');
await see('.events tr', './notes.txt');
await see('.plot.memory', 'MiB');
await see('.plot.cpu', 'cores');
await shoot(page, 'timeline');
await page.getByLabel('Blocked only').check();
await page.locator('.events tr', {hasText: 'run.end'}).waitFor({state: 'detached'});
await see('.events tr.warn', /no\.test.*default/);
await see('.events tr.warn', /rejected with the dashboard's token.*network\.allow\[0\]\.requests\[1\]/);
assert.equal(await page.locator('.events tbody tr:not(.warn)').count(), 0);

await page.keyboard.press('2');
await see('.hosts li', /no\.test.*blocked/);
await see('.hosts li', /api\.test.*network\.allow\[0\]/);
await shoot(page, 'hosts');

await page.keyboard.press('3');
await see('.patch .added', 'return sum(items)');
await see('.file', /\.envrc.*Held back/);
await see('.file li', 'Sum <img');
await see('.patch .added', 'only-on-side');
await inert();
await page.emulateMedia({colorScheme: 'dark'});
assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), 'rgb(15, 19, 24)');
await shoot(page, 'changes');
assert.ok(await file('.envrc').getByRole('button').isDisabled());
await file('notes.txt').getByRole('button').click();
await file('notes.txt').waitFor({state: 'detached'});
assert.ok(applied('notes.txt'));
assert.match(readFileSync(`${process.env.PROJECT}/app.py`, 'utf8'), /len/);
await button('Apply').click();
await file('app.py').waitFor({state: 'detached'});
await see('.changes .status', '1 held back as risky');
assert.match(readFileSync(`${process.env.PROJECT}/app.py`, 'utf8'), /sum/);
assert.ok(!applied('.envrc') && await page.locator('.apply.primary.risky').isDisabled());
await shoot(page, 'applied');
await page.getByLabel('Also apply risky files').check();
await button('Apply').click();
await see('.changes', 'has been applied');
assert.ok(applied('.envrc'));

// The keys, the theme and a reload.
await page.keyboard.press('j');
await see('.title', /earlier.*exited 3/);
await button('Theme').click();
await page.reload();
await see('h1', 'earlier');
assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), 'rgb(245, 247, 249)');
const [saved] = await Promise.all([page.waitForEvent('download'), button('Save record').click()]);
assert.match(readFileSync(await saved.path(), 'utf8'), /"kind":"run.end"/);
await page.setViewportSize({width: 400, height: 800});
assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 400);
await shoot(page, 'narrow');
clean();

// The browser itself refuses markup from a string.
await assert.rejects(page.evaluate(() => (document.body.innerHTML = '<b>')), /TrustedHTML/);
await assert.rejects(page.evaluate(() => trustedTypes.createPolicy('other', {createHTML: text => text})), /disallowed/);

// A page on another port, as a sandbox would publish it, gets nothing: not even with the token.
const neighbour = createServer((_, response) => response.end('<!doctype html>')).listen(0, '127.0.0.1');
await once(neighbour, 'listening');
await page.goto(`http://127.0.0.1:${neighbour.address().port}/`);
assert.deepEqual(await page.evaluate(() => [sessionStorage.length, document.cookie]), [0, '']);
const call = () => page.evaluate(([url, token]) => fetch(url, {headers: {Authorization: 'Bearer ' + token}}).then(r => r.status, () => 'refused'), [link.origin + '/glassroom/v1/runs', token]);
assert.equal(await call(), 'refused');
const framed = page.waitForEvent('console', message => message.text().includes('frame-ancestors'));
await page.evaluate(src => document.body.append(Object.assign(document.createElement('iframe'), {src})), link.origin + '/glassroom/');
await framed;
neighbour.close();
assert.equal((await page.goto(`http://rebound.test:${link.port}/glassroom/`)).status(), 421);
await page.goto(link.origin);
assert.equal(await call(), 200);

// Without the token there is only the form.
await button('Sign out').click();
await page.getByLabel('Link, token or API key').fill('wrong');
await page.keyboard.press('Enter');
await see('[role=alert]', 'not valid');
await shoot(page, 'sign-in');
await page.getByLabel('Link, token or API key').fill(link.href);
await page.keyboard.press('Enter');
await see('.run-list a', 'agent');

await browser.close();
