// What of a run has been applied, its open conflicts, and undoing it. All of it comes from
// the server, so it outlasts a reload and goes when its cause does.

import {post} from './api.js';
import {confirm} from './confirm.js';
import {code, el} from './dom.js';
import {clock, count} from './format.js';

/** @import {Applied, Diff, Notice, Summary, Undone} from './api.js' */

const mostNotices = 50;

/** @param {Summary} s @returns {string} */
export const describe = s =>
  [s.changed && count(s.changed, 'file'), s.deleted && `${s.deleted} deleted`, s.repos && 'git changes'].filter(Boolean).join(', ');

/** @param {string} label @param {Notice[]} [notices] @returns {HTMLElement[]} */
function items(label, notices = []) {
  const shown = notices.slice(0, mostNotices).map(n => el('li', '', `${label}: `, code(n.path), `: ${n.why}`,
    n.beside && '; the sandbox’s version is ', n.beside && code(n.beside)));
  return notices.length > mostNotices ? [...shown, el('li', '', `${label}: and ${notices.length - mostNotices} more`)] : shown;
}

/** @param {Applied} report @returns {HTMLElement} */
export const remarks = report => el('ul', '',
  ...items('Conflict', report.conflicts), ...items('Refused', report.refused), ...items('Flagged', report.flagged),
  ...items('Skipped', report.skipped), ...items('Merged', report.merged), ...items('Waits', report.waiting),
  ...(report.finish ?? []).map(f =>
    el('li', '', `To finish${f.after ? ` once ${f.after}` : ''}, in `, code(f.dir), ': ', code(f.command))));

/** @param {string} id @param {string} title @param {string} [last] the id of the last apply, to undo that alone */
async function undo(id, title, last) {
  /** @type {string[]} */
  let edited = [];
  const step = (/** @type {boolean} */ keep) => async () => {
    /** @type {Undone} */
    const undone = await (await post(`/runs/${id}/undo`, {last, keep_edits: keep})).json();
    edited = undone.edited ?? [];
  };
  await confirm({title, verb: 'Undo', step: step(false)}, el('p', '', 'What was written to your project is taken out again.'));
  if (!edited.length) return;
  await confirm({title: 'Nothing is undone yet', verb: 'Undo the rest', step: step(true)},
    el('p', '', 'You have edited these since. They can stay as they are, while the rest is undone.'),
    el('ul', '', ...edited.slice(0, mostNotices).map(path => el('li', '', code(path))),
      edited.length > mostNotices && el('li', '', `and ${edited.length - mostNotices} more`)));
}

/** @param {string} id @param {Diff} diff @param {() => void} refresh @returns {HTMLElement[]} */
export function appliedNotices(id, {applies, last_apply: last, conflicts}, refresh) {
  if (!last) return [];
  const {report} = last, all = `Undo all ${applies} applies`;
  const what = report ? `The last apply, at ${clock(last.time)}, wrote ${describe(report.applied) || 'none of the changes'}.`
    : `The last apply was at ${clock(last.time)}.`;
  const notice = el('div', 'notice ' + (report?.conflicts || report?.refused ? 'bad' : 'good'),
    el('div', 'toolbar', el('span', 'status', what),
      el('button', {onclick: () => undo(id, 'Undo the last apply?', last.id).then(refresh)}, 'Undo this apply'),
      applies > 1 && el('button', {onclick: () => undo(id, all + '?').then(refresh)}, all)),
    report && remarks(report));
  if (!conflicts) return [notice];
  return [notice, el('div', 'notice bad', el('ul', '', ...items('Conflict', conflicts)),
    el('p', '', 'Take what you want from the sandbox’s version, then delete it. ',
      conflicts.some(n => n.markable) &&
        el('span', '', code(`glassroom apply ${id} --markers`), ' writes the conflicts into the files.')))];
}
