// Watches the live run "mailer", among more runs than one page of the list has.

import assert from 'node:assert/strict';
import {finish, narrow, open, shoot, step} from './browser.mjs';

const {page, clean, see, gone, button} = await open(process.env.LINK);
const long = 'packages-mirror.eu-west.build-cache.test';

// The list shows a live run's denials and each run's project. Its filter reaches every run, and outlasts a reload.
await step('inside', `curl -s http://${long}/`);
await see('.run-list a', /mailer.*project.*running.*blocked/);
assert.equal(await page.locator('.run-list a', {hasText: 'job001'}).count(), 0);
await page.getByLabel('Filter runs').fill('blog job00');
await see('.run-list a', /blog.*job001/);
await page.reload();
await see('.run-list a', 'job001');
assert.deepEqual(await page.locator('.run-list code').allTextContents(), ['make job007', 'make job004', 'make job001']);
await page.getByLabel('Filter runs').fill('');

// Each card says whose request it is, and why it no longer waits.
await page.getByRole('link', {name: 'Approvals'}).click();
const card = body => page.locator('.approval', {has: page.locator('pre', {hasText: new RegExp(`\n${body}$`)})});
const ends = (body, hasText) => card(body).locator('.state', {hasText}).waitFor();
await step('inside', ['upload', 'first', 'second', 'impatient'].map(body => `curl -so /dev/null -d ${body} $API/send &`).join('\n'));
await card('impatient').locator('.head', {hasText: /mailer.*project/}).waitFor();
await card('upload').getByRole('button', {name: 'Reject', exact: true}).click();
await step('inside', 'kill $!');
await ends('impatient', 'withdrawn');
await card('second').waitFor();
await card('first').getByRole('button', {name: 'Approve for this run'}).click();
await ends('second', /approved.*along with another request/);
await shoot(page, 'outcomes');
await narrow(page, 'outcomes', '.approval .state', '.approval .primary');

// Only the two approved bodies were sent, and each refusal counts once.
await step('inside', 'wait');
await page.locator('.approval .head a').first().click();
await page.getByLabel('Search events').fill('rejected');
await see('.timeline .status', /^2 events/);
assert.doesNotMatch(await page.locator('.events').innerText(), /sent/);
assert.equal(await page.locator('.events tr.warn').count(), 1);
await page.getByLabel('Search events').fill('blocked');
await see('.events tr', long);
await narrow(page, 'blocked', '.events .whole', '.events .rule');
await page.getByLabel('Search events').fill('');
await page.getByRole('link', {name: 'Hosts'}).click();
await see('.hosts li', /api\.test.*sent 11 B.*2 blocked/);
await shoot(page, 'hosts-live');
await narrow(page, 'hosts', '.hosts li:last-child .whole', '.hosts li:last-child .verdict', '.hosts li:last-child button');

// A row that is being read stays where it is, however many follow.
await page.getByRole('link', {name: 'Timeline'}).click();
const flood = name => step('inside', `for i in $(seq 1100); do : > /tmp/${name}$i; done`);
await flood('early');
await see('.events tr', '/tmp/early1100');
const read = page.locator('.events tr', {hasText: '/tmp/early200 '});
await read.scrollIntoViewIfNeeded();
await button('Follow').waitFor();
const place = await read.boundingBox();
await flood('late');
await see('.timeline .status', /1,1\d\d new/);
assert.deepEqual(await read.boundingBox(), place);
await shoot(page, 'paused');
await button('Follow').click();
await see('.events tr', '/tmp/late1100');
await button('Pause').click();
await step('inside', ': > /tmp/last');
await see('.timeline .status', 'new');
await gone('.events tr', '/tmp/last');
clean();

await finish();
