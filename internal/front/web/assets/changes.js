// A run's unapplied changes, and applying them.

import {download, explain, get, post} from './api.js';
import {fileCard, repoCard} from './diff.js';
import {checkbox, code, el, fill, watcher} from './dom.js';
import {count} from './format.js';

/** @import {Applied, Change, Diff, Fold, Notice, Run, Summary} from './api.js' */

/** @param {Summary} s @returns {string} */
const describe = s => [s.changed && count(s.changed, 'file'), s.deleted && `${s.deleted} deleted`, s.repos && 'git changes'].filter(Boolean).join(', ') || 'nothing';

/** @param {string} id @param {Applied} result @returns {HTMLElement} */
function outcomeOf(id, result) {
  const items = (/** @type {string} */ label, /** @type {Notice[]} */ notices = []) => [
    ...notices.slice(0, 50).map(n => el('li', '', `${label}: `, code(n.path), `: ${n.why}`, n.beside && '; the sandbox’s version is ', n.beside && code(n.beside))),
    notices.length > 50 && el('li', '', `${label}: and ${notices.length - 50} more`)];
  const what = describe(result.applied);
  return el('div', 'notice ' + (result.conflicts || result.refused ? 'bad' : 'good'), `Applied ${what}. `,
    what !== 'nothing' && el('span', '', code(`glassroom undo ${id}`), ' reverses it.'),
    el('ul', '', ...items('Conflict', result.conflicts), ...items('Refused', result.refused), ...items('Held back', result.held),
      ...items('Flagged', result.flagged), ...items('Skipped', result.skipped), ...items('Merged', result.merged), ...items('Waits', result.waiting)),
    result.conflicts?.some(n => n.markable) && el('p', '', code(`glassroom apply ${id} --markers`), ' writes the conflicts into the files.'),
    ...(result.finish ?? []).map(f => el('p', '', `To finish${f.after ? ` once ${f.after}` : ''}, in `, code(f.dir), ': ', code(f.command))));
}

/**
 * @param {AbortSignal} signal @param {string} id @param {boolean} decides
 * @returns {{element: HTMLElement, update: (run: Run) => void}}
 */
export function changesView(signal, id, decides) {
  const toolbar = el('fieldset', 'toolbar'), outcome = el('div', {role: 'status', tabIndex: -1}), files = el('fieldset', 'files', el('p', 'dim', 'Reading the changes…'));
  const [riskyLabel, risky] = checkbox('Also apply risky files', arm);
  const runChanged = watcher(), diffChanged = watcher();
  /** @type {HTMLButtonElement[]} the buttons that do nothing unless risky is ticked */
  let guarded = [];
  let contained = false, loads = 0;

  const fail = (/** @type {unknown} */ error) => void (signal.aborted || fill(outcome, el('p', 'notice bad', explain(error))));
  /** @param {string} path @returns {Promise<Diff>} */
  const diffOf = path => get(`/runs/${id}/diff?path=${encodeURIComponent(path)}`, signal);

  function arm() {
    for (const button of guarded) button.disabled = !risky.checked;
  }

  /** @param {string} label @param {boolean} needsRisky @param {string[]} [paths] @returns {HTMLButtonElement} */
  function applyButton(label, needsRisky, paths) {
    const button = el('button', paths ? '' : 'primary', label);
    if (needsRisky || contained) guarded.push(button);
    button.onclick = async () => {
      toolbar.disabled = files.disabled = true;
      await post(`/runs/${id}/apply`, {paths, risky: risky.checked}).then(async reply => fill(outcome, outcomeOf(id, await reply.json()))).catch(fail);
      await load();
      toolbar.disabled = files.disabled = false;
      outcome.focus();
    };
    return button;
  }

  /** @param {Diff} diff @param {boolean} applicable @returns {HTMLElement[]} */
  function cards({changes, omitted}, applicable) {
    // A path chooses all below it too, and one that is not UTF-8 does not survive JSON.
    const alone = (/** @type {Change} */ c) => !c.refused && c.kind !== 'folder' && !c.path.includes('\ufffd') && !omitted && !changes.some(other => other.path.startsWith(c.path + '/'));
    let lines = 0;
    return [
      ...changes.map((change, i) => fileCard(change, (lines += change.text.split('\n').length) < 3000 && i < 50,
        applicable && changes.length > 1 && alone(change) ? applyButton('Apply this file', Boolean(change.held), [change.path]) : undefined,
        () => diffOf(change.path).then(whole => whole.changes.find(c => c.path === change.path), fail))),
      el('p', 'notice warn', omitted > 0 && `${count(omitted, 'more file')} not listed. Save the patch to read them.`),
    ];
  }

  /** @param {Fold} fold @returns {HTMLElement} */
  function foldCard(fold) {
    const content = el('div', 'files');
    const card = el('details', 'file card', el('summary', '', el('span', 'badge', 'ignored'), code(fold.path + '/'),
      el('span', 'lines dim', `${fold.added} added, ${fold.changed} changed, ${fold.deleted} deleted`, fold.flagged > 0 && `, ${fold.flagged} flagged`)), content);
    card.ontoggle = () => card.open && !content.firstChild && diffOf(fold.path).then(diff => fill(content, ...cards(diff, false)), fail);
    return card;
  }

  /** @param {Diff} diff */
  function draw(diff) {
    const {summary, repos = [], ignored = []} = diff;
    const some = summary.changed + summary.deleted + summary.repos > 0, applicable = decides && diff.final && some;
    const held = summary.held + repos.filter(repo => repo.held || repo.held_index || repo.refs?.some(ref => ref.held)).length;
    const onclick = () => download(`/runs/${id}/patch`, `${id}.patch`).catch(fail);
    guarded = [];
    risky.checked = false;
    fill(toolbar, el('p', 'status', some ? describe(summary) : diff.note ?? 'No changes so far.', held > 0 && `; ${held} held back as risky`,
      some && el('span', 'dim', !diff.final ? ' · can be applied once the run ends' : !decides && ' · an API key cannot apply')),
      el('button', {className: 'quiet', onclick: load}, 'Refresh'), some && el('button', {className: 'quiet', onclick}, 'Save patch'),
      applicable && (held > 0 || contained) && riskyLabel,
      applicable && applyButton('Apply', summary.held + repos.filter(repo => repo.held).length === summary.changed + summary.deleted + summary.repos));
    fill(files, contained && some && el('p', 'notice bad', 'This run was contained, so all of its changes count as risky. Read its alerts first.'),
      ...(diff.notes ?? []).slice(0, 100).map(n => el('p', 'notice warn', code(n.path), ': ' + n.why)),
      ...repos.slice(0, 100).map(repoCard), ...cards(diff, applicable), ...ignored.slice(0, 1000).map(foldCard),
      (repos.length > 100 || ignored.length > 1000) && el('p', 'notice warn', 'Not every repository and ignored folder is listed. Save the patch to read them.'));
    arm();
  }

  async function load() {
    const mine = ++loads;
    try {
      /** @type {Diff} */
      const diff = await get(`/runs/${id}/diff`, signal);
      if (mine === loads && diffChanged([diff, contained])) draw(diff);
    } catch (error) {
      diffChanged(null);
      fill(files);
      fill(toolbar, el('button', {onclick: load}, 'Try again'));
      fail(error);
    }
  }

  return {
    element: el('section', 'changes', toolbar, el('div', 'scroll', outcome, files)),
    update(run) {
      contained = run.contained;
      if (runChanged([run.state, run.changes])) load();
    },
  };
}
