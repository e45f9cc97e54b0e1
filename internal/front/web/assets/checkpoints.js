// The workspace's checkpoints: what each step changed, and going back to one.

import {explain, get, poll, post} from './api.js';
import {confirm} from './confirm.js';
import {patchView} from './diff.js';
import {alertBox, code, el, fill, keyedList} from './dom.js';
import {clock, count} from './format.js';
import {isLive} from './runs.js';

/** @import {Checkpoint, Run} from './api.js' */

/** @param {Checkpoint} point @returns {string} */
const nameOf = point => (point.number ? `checkpoint ${point.number}` : 'the start');

/**
 * @param {AbortSignal} signal @param {Run} run @param {boolean} decides
 * @returns {{element: HTMLElement, update: (run: Run) => void, opened: () => void}}
 */
export function checkpointsView(signal, run, decides) {
  const list = el('div', 'files'), drawList = keyedList(list), status = el('p', 'dim'), problem = alertBox();
  const element = el('section', 'checkpoints', status, problem.element,
    el('div', {className: 'scroll', tabIndex: 0, role: 'region', ariaLabel: 'Checkpoints'}, list));

  /** @param {HTMLElement} into @param {Checkpoint} from @param {Checkpoint} [to] without it, now */
  async function showDiff(into, from, to) {
    const content = el('div', '', el('p', 'extent dim', 'Reading the changes…'));
    fill(into, content);
    try {
      /** @type {{text: string, cut: boolean}} */
      const {text, cut} = await get(`/runs/${run.id}/checkpoints/diff?from=${from.number}${to ? `&to=${to.number}` : ''}`, signal);
      fill(content, text || cut ? patchView(text, cut, 'This is not all of it.') : el('p', 'extent dim', 'No file differs.'));
    } catch (error) {
      fill(content, el('p', 'notice bad', explain(error)));
    }
  }

  /** @param {Checkpoint} point */
  function rewind(point) {
    const lost = el('div', {className: 'scroll card', tabIndex: 0, role: 'region', ariaLabel: 'What is taken back'});
    const step = () => post(`/runs/${run.id}/rewind`, {checkpoint: point.number});
    confirm({title: `Rewind to ${nameOf(point)}?`, verb: 'Rewind', step},
      el('p', '', 'The changes below are taken back in the run’s workspace. They become a checkpoint first, so you can come back. ',
        'Your project is not touched.', isLive(run) && ' The run goes on and is not told.'), lost).then(refresh);
    showDiff(lost, point);
  }

  /** @param {Checkpoint} point @param {Checkpoint | undefined} before @returns {HTMLElement} */
  function card(point, before) {
    const {paths = [], changed} = point, content = el('div', '');
    const names = paths.join(', ') + (paths.length && changed > paths.length ? ', …' : '');
    const details = el('details', 'file',
      el('summary', '', el('strong', '', point.number ? String(point.number) : 'Start'), el('span', 'dim', clock(point.time)),
        code(names), changed > 0 && el('span', 'lines dim', count(changed, 'path'))), content);
    details.ontoggle = () => {
      if (details.open && before) showDiff(content, before, point);
      else fill(content, details.open && el('p', 'extent dim', 'The project as the run found it.'));
    };
    return el('div', 'checkpoint card', details,
      decides && el('button', {ariaLabel: `Rewind to ${nameOf(point)}`, onclick: () => rewind(point)}, 'Rewind'));
  }

  const refresh = poll(signal, 1500, problem.say, async () => {
    if (element.hidden) return true;
    /** @type {{checkpoints: Checkpoint[]}} */
    const {checkpoints} = await get(`/runs/${run.id}/checkpoints`, signal);
    fill(status, checkpoints.length ? 'Newest first. Open one to see what its step changed.'
      : 'No checkpoints. A workspace under review gets one whenever it has changed and gone quiet, unless the run is encrypted.');
    drawList(checkpoints.map((point, i) => ({
      key: String(point.number), value: [point, checkpoints[i - 1]?.number], make: () => card(point, checkpoints[i - 1]),
    })).reverse());
    return true;
  });

  return {element, opened: refresh, update: latest => void (run = latest)};
}
