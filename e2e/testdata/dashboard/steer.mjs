// Steers the live run "agent": hosts, its budget, its changes and their checkpoints, and its end.

import assert from 'node:assert/strict';
import {finish, narrow, open, shoot, step} from './browser.mjs';

const {page, clean, see, gone, button, file, answer} = await open(process.env.LINK);
const tab = name => page.getByRole('link', {name: new RegExp('^' + name)}).click();
const onHost = async script => (await step('host', script)).trim();
const docs = `docs.test:${process.env.PORT}`, reach = () => step('inside', `curl -so /dev/null -w '%{http_code}' http://${docs}/`);

// A host is refused, allowed, reached and taken back. A mistake shows in the dialog, and goes with it.
assert.equal(await reach(), '000');
await tab('Hosts');
await button('Allow docs.test').click();
await page.getByLabel('HOST:PORT').fill('docs.test/guide');
await answer('Allow for this run');
await see('dialog [role=alert]', 'has a path');
await page.getByLabel('HOST:PORT').fill(docs);
await gone('dialog [role=alert]');
await narrow(page, 'allow', 'dialog');
await answer('Allow for this run');
await see('.hosts li', /docs\.test.*allowed by you/);
assert.equal(await reach(), '200');
await shoot(page, 'allowed');
await button('Deny docs.test').click();
await answer('Deny');
await gone('.hosts li', 'allowed by you');
assert.equal(await reach(), '000');

// Changes come by themselves, and are applied while the run goes on.
await tab('Changes');
await see('.changes .status', 'No changes so far');
await step('inside', `sed -i 's/len(items)/sum(item.price for item in items)  # in cents/' cart.py`);
await see('.added .syntax-keyword', 'for');
await button('Apply').click();
await file('cart.py').waitFor({state: 'detached'});
assert.match(await onHost('cat cart.py'), /in cents/);

// A risky file that changes after it was read is not applied, and the tick for it is gone.
await step('inside', 'echo "export A=1" > .envrc; echo note > notes.txt');
await file('notes.txt').waitFor();
await page.getByLabel('Also apply risky files').check();
await page.route('**/apply', async route => {
  await step('inside', 'echo "export A=2" > .envrc');
  await route.continue();
}, {times: 1});
await button('Apply').click();
await see('.footer', /nothing is applied.*\.envrc/);
await see('.added', 'A=2');
assert.ok(!await page.getByLabel('Also apply risky files').isChecked());
assert.equal(await onHost('ls -A'), 'cart.py');
await shoot(page, 'live');
await file('notes.txt').getByRole('button').click();
await button('Undo all 2 applies').waitFor();
await gone('.footer', 'nothing is applied');
await button('Undo this apply').click();
await answer('Undo');
await file('notes.txt').waitFor();
assert.equal(await onHost('ls -A; grep -c cents cart.py'), 'cart.py\n1');

// A bad step is rewound.
await tab('Checkpoints');
await see('.checkpoint', 'notes.txt');
await step('inside', 'echo good > plan.md');
const good = page.locator('.checkpoint', {hasText: 'plan.md'}).last();
await good.locator('summary').click();
await see('.checkpoint .added', 'good');
await step('inside', 'rm plan.md cart.py');
await narrow(page, 'checkpoints', '.checkpoint > button');
await good.getByRole('button').click();
await see('dialog .removed', 'in cents');
await shoot(page, 'rewind');
await answer('Rewind');
await gone('dialog');
assert.equal(await step('inside', 'cat plan.md; grep -c cents cart.py'), 'good\n1');

// The run is suspended at its budget, and resumed with a higher one.
const call = `curl -so /dev/null -w '%{http_code} ' -d '{"model":"m"}' $API/v1/chat/completions`;
const calls = step('inside', [call, call, call].join('; '));
await button('Resume').click();
await page.getByLabel('US dollars').fill('0.5');
await answer('Resume the run');
await see('dialog [role=alert]', 'higher');
await page.getByLabel('US dollars').fill('5');
await shoot(page, 'resume');
await answer('Resume the run');
assert.equal(await calls, '200 429 200');

await tab('Timeline');
await page.getByLabel('Kind of event').selectOption('steer');
await see('.events tr', /allow.*docs\.test.*in the dashboard/);
await see('.events tr', 'rewind');
await shoot(page, 'steps');
await button('Stop').dblclick();
await answer('Stop the run');
await see('.title .badge', 'exited 137');
await gone('button', 'Stop');
clean(/status of 40[09]/);

await finish();
