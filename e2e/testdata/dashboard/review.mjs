// Reviews a run that has ended: from an empty dashboard to one whose server has stopped.

import assert from 'node:assert/strict';
import {finish, narrow, open, shoot, step} from './browser.mjs';

const {page, clean, see, gone, button, file, answer} = await open(process.env.LINK);
const project = async () => (await step('host', 'echo *')).trim();

await see('.empty', 'glassroom run --');
await shoot(page, 'empty');
await step('run', String.raw`cat .env 2>/dev/null; sed -i s/len/sum/ cart.py
for name in a b c; do seq 30 > $name.txt; done
printf '%s\n' '/* One' '   <b>comment</b> */' 'export const price = (item) => item.cents / 100 + "<img src=x>${'\u202e'}😀";' > z.ts`);
await step('host', 'sed -i s/len/max/ cart.py');

// The timeline is searched by what it shows.
await see('.events tr', 'run.end');
await page.getByLabel('Search events').fill('blocked file.read ./.env');
await gone('.events tr', 'run.end');
await see('.events tr.warn', './.env');

// Colours leave the text as it is.
await page.keyboard.press('Escape');
await page.keyboard.press('3');
await see('.added .syntax-keyword', 'export');
await see('.added .syntax-comment', '<b>comment</b>');
assert.equal(await file('z.ts').locator('.added code').last().textContent(),
  '+export const price = (item) => item.cents / 100 + "<img src=x>\\u202e😀";');
assert.equal(await page.locator('main img, main b').count(), 0);

// A double click applies one file, even if its second half comes late, and the page keeps its place.
const scroller = page.getByRole('region', {name: 'Changes'}), top = () => scroller.evaluate(element => element.scrollTop);
await file('b.txt').getByRole('button').scrollIntoViewIfNeeded();
const place = await top();
await file('b.txt').getByRole('button').click();
await file('b.txt').waitFor({state: 'detached'});
assert.ok(place > 500 && await top() > 500, `the page jumped from ${place} to ${await top()}`);
await file('c.txt').getByRole('button').click({trial: true});
await file('c.txt').getByRole('button').hover();
await page.mouse.down({clickCount: 2});
await page.mouse.up({clickCount: 2});
assert.ok(await file('c.txt').getByRole('button').isEnabled());
await file('a.txt').getByRole('button').dblclick();
await button('Undo all 2 applies').waitFor();
assert.equal(await project(), 'a.txt b.txt cart.py');

// Undoing the last apply undoes that alone.
await button('Undo this apply').dblclick();
await answer('Undo');
await file('a.txt').waitFor();
assert.equal(await project(), 'b.txt cart.py');

// A conflict outlasts a reload and later applies, and goes when it is settled.
await file('cart.py').getByRole('button').click();
await see('.footer', 'Conflict: cart.py');
await file('a.txt').getByRole('button').click();
await button('Undo all 3 applies').waitFor();
await page.reload();
await see('.footer', /wrote 1 file.*Conflict: cart\.py/);
await scroller.evaluate(element => element.scrollTo(0, element.scrollHeight));
await see('.syntax-string', '<img');
await shoot(page, 'conflict');
await narrow(page, 'conflict', '.changes .primary', '.footer button');
await step('host', 'rm cart*glassroom*; echo mine >> a.txt');
await gone('.footer', 'Conflict');

// An undo asks again before it passes over the user's own edit.
await button('Undo all 3 applies').click();
await answer('Undo');
await see('dialog li', 'a.txt');
assert.equal(await project(), 'a.txt b.txt cart.py');
await answer('Undo the rest');
await gone('.footer', 'apply');
assert.equal(await project(), 'a.txt cart.py');

// Enter alone does not discard.
await button('Discard').click();
await page.keyboard.press('Enter');
await gone('dialog');
await button('Discard').click();
await shoot(page, 'discard');
await answer('Discard for good');
await see('.changes .status', 'has been discarded');
assert.equal(await project(), 'a.txt cart.py');
clean();

await step('host', 'glassroom rm --force tidy');
await see('.empty', 'may have been removed');
assert.doesNotMatch(await page.locator('body').innerText(), /\/v1|GET/);
await step('stop');
await see('[role=alert]', /does not answer.*glassroom ui/);
assert.doesNotMatch(await page.locator('body').innerText(), /TypeError|fetch/);
await narrow(page, 'stopped', '.no-answer');
clean(/Failed to load resource/);

await finish();
