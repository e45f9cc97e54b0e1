// The buttons that stop and resume a live run.

import {post} from './api.js';
import {confirm} from './confirm.js';
import {code, el} from './dom.js';
import {count, dollars} from './format.js';

/** @import {Point, Run} from './api.js' */

/** @param {Run} run @returns {Promise<boolean>} */
const stop = run => confirm({title: `Stop ${run.name ?? run.id}?`, verb: 'Stop the run', step: () => post(`/runs/${run.id}/kill`, {})},
  el('p', 'command', code(run.sandbox ? `sandbox ${run.sandbox}` : run.command)),
  el('p', '', 'Its processes end at once, with no time to save. Its record and the changes to its workspace stay.'));

/** @param {Run} run @param {Point | undefined} spent @returns {Promise<boolean>} */
function resume(run, spent) {
  const usd = el('input', {type: 'number', min: '0', step: 'any'}), tokens = el('input', {type: 'number', min: '0'});
  const step = () => post(`/runs/${run.id}/resume`, {usd: Number(usd.value), tokens: Number(tokens.value)});
  return confirm({title: `Resume ${run.name ?? run.id}?`, verb: 'Resume the run', harmless: true, step},
    el('p', 'notice warn', run.reason),
    el('p', '', `It has spent ${dollars(spent?.usd ?? 0)} and ${count(spent?.tokens ?? 0, 'token')}. `,
      'Give a new total for this run; without one, paid calls stay refused.'),
    el('label', '', 'Budget in US dollars', usd), el('label', '', 'Budget in tokens', tokens));
}

/**
 * @param {Run} run which is live
 * @param {() => Point | undefined} spent
 * @param {() => void} refresh
 * @returns {HTMLElement}
 */
export const controls = (run, spent, refresh) => el('span', 'buttons',
  run.state === 'suspended' && el('button', {className: 'primary', onclick: () => resume(run, spent()).then(refresh)}, 'Resume'),
  el('button', {onclick: () => stop(run).then(refresh)}, 'Stop'));
