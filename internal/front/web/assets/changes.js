// A run's unapplied changes as they come, and applying or discarding them.

import {appliedNotices, describe, remarks} from './applied.js';
import {download, explain, get, poll, post} from './api.js';
import {confirm, settle} from './confirm.js';
import {fileCard, repoCard} from './diff.js';
import {alertBox, checkbox, code, el, fill, keyedList, watcher} from './dom.js';
import {count} from './format.js';

/** @import {Applied, Change, Diff, Fold, Repo, Run} from './api.js' */
/** @import {Child, Item} from './dom.js' */

const mostRepos = 100, mostFolds = 1000, mostOpenLines = 3000, mostOpenFiles = 50;
// Nothing moves for this many milliseconds after the pointer comes onto a button that applies.
const aimTime = 3000;

/** @param {Repo} repo @returns {boolean} */
const hasHeld = repo => Boolean(repo.held || repo.held_index || repo.refs?.some(ref => ref.held));

/** @param {string} text @returns {Item} */
const note = text => ({key: 'note ' + text, make: () => el('p', 'notice warn', text)});

/**
 * @param {AbortSignal} signal @param {Run} run @param {boolean} decides
 * @returns {{element: HTMLElement, update: (run: Run) => void, opened: () => void}}
 */
export function changesView(signal, run, decides) {
  const {id} = run;
  const status = el('p', 'status', 'Reading the changes…'), files = el('div', 'files'), drawFiles = keyedList(files);
  const applied = el('div', {role: 'status'}), failure = el('div', {role: 'alert'}), problem = alertBox();
  const [riskyLabel, risky] = checkbox('Also apply risky files', arm);
  const save = el('button', {className: 'quiet', onclick: () => download(`/runs/${id}/patch`, `${id}.patch`).catch(fail)}, 'Save patch');
  const discardAll = el('button', {onclick: discard}, 'Discard'), applyAll = applyButton('Apply');
  const scroller = el('div', {className: 'scroll', tabIndex: 0, role: 'region', ariaLabel: 'Changes'}, files);
  const element = el('section', 'changes', el('div', 'toolbar', status, save, discardAll, riskyLabel, applyAll),
    problem.element, scroller, el('div', 'footer', failure, applied));
  save.hidden = discardAll.hidden = riskyLabel.hidden = applyAll.hidden = true;

  const runChanged = watcher(), diffChanged = watcher(), riskChanged = watcher(), appliedChanged = watcher();
  /** @type {Diff | undefined} what is on the page */
  let shown;
  let busy = false, loads = 0, aimed = -aimTime, failedAt = 0;

  /** @param {...Child} what went wrong with a click. It stays until the next, or until the changes are no longer the same. */
  function tell(...what) {
    failedAt = Date.now();
    const dismiss = el('button', {className: 'quiet', onclick: () => fill(failure)}, 'Dismiss');
    fill(failure, el('div', 'notice bad toolbar', el('div', 'status', ...what), dismiss));
  }

  /** @param {unknown} error @returns {undefined} */
  function fail(error) {
    if (!signal.aborted) tell(explain(error));
  }

  /** @param {string} path @returns {Promise<Diff>} */
  const diffOf = path => get(`/runs/${id}/diff?path=${encodeURIComponent(path)}`, signal);

  function arm() {
    for (const button of element.querySelectorAll('button.apply')) {
      button.disabled = busy || (run.contained || button.classList.contains('risky')) && !risky.checked;
    }
  }

  /** @param {string[] | undefined} paths */
  async function apply(paths) {
    busy = true;
    arm();
    fill(failure);
    // A live run may have changed what the user has read and chosen.
    const seen = paths || risky.checked ? shown?.digests : undefined, before = shown?.last_apply?.id;
    try {
      /** @type {Applied} */
      const report = await (await post(`/runs/${id}/apply`, {paths, risky: risky.checked, seen})).json();
      await load();
      if (shown?.last_apply?.id === before) tell('Nothing was applied.', remarks(report));
    } catch (error) {
      await load().catch(() => {}); // the next poll says why
      fail(error);
    }
    scroller.focus({preventScroll: true});
    setTimeout(() => {
      busy = false;
      arm();
    }, settle);
  }

  /** @param {string} label @param {Change} [change] to apply alone @returns {HTMLButtonElement} */
  function applyButton(label, change) {
    return el('button', {
      className: !change ? 'apply primary' : change.held ? 'apply risky' : 'apply',
      onclick: () => apply(change && [change.path]),
      onpointerenter: () => change && (aimed = performance.now()),
      onpointerleave: () => (aimed = -aimTime),
    }, label);
  }

  function discard() {
    confirm({title: `Discard the changes of ${run.name ?? id}?`, verb: 'Discard for good', step: () => post(`/runs/${id}/discard`, {})},
      el('p', '', `This drops what is not applied: ${shown && describe(shown.summary)}. It cannot be undone. The record stays.`),
    ).then(refresh);
  }

  /** @param {Diff} diff @param {boolean} applicable @returns {Item[]} */
  function cards({changes, omitted, digests}, applicable) {
    // A path chooses all below it too, and one that is not UTF-8 does not survive JSON.
    const alone = (/** @type {Change} */ c) => applicable && changes.length > 1 && !omitted && !c.refused && c.kind !== 'folder' &&
      !c.path.includes('\ufffd') && !changes.some(other => other.path.startsWith(c.path + '/'));
    let lines = 0;
    const items = changes.map((change, i) => {
      const open = (lines += change.text.split('\n').length) < mostOpenLines && i < mostOpenFiles, button = alone(change);
      const grown = lines > 10 * mostOpenLines; // open files that keep growing would freeze the page
      const whole = () => diffOf(change.path).then(diff => diff.changes.find(c => c.path === change.path), fail);
      return {
        key: 'file ' + change.path,
        value: [change, button, change.cut && digests?.[i]],
        make: (/** @type {HTMLDetailsElement | undefined} */ old) =>
          fileCard(change, old ? old.open && !grown : open, button ? applyButton('Apply this file', change) : undefined, whole),
      };
    });
    return omitted ? [...items, note(`${count(omitted, 'more file')} not listed. Save the patch to read them.`)] : items;
  }

  /** @param {Fold} fold @param {boolean} open @returns {HTMLElement} */
  function foldCard(fold, open) {
    const content = el('div', 'files');
    const counts = `${fold.added} added, ${fold.changed} changed, ${fold.deleted} deleted`;
    const card = el('details', {className: 'file card', open}, el('summary', '', el('span', 'badge', 'ignored'), code(fold.path + '/'),
      el('span', 'lines dim', counts, fold.flagged > 0 && `, ${fold.flagged} flagged`)), content);
    const drawContent = keyedList(content);
    card.ontoggle = () => card.open && !content.firstChild && diffOf(fold.path).then(diff => drawContent(cards(diff, false)), fail);
    return card;
  }

  /** @param {Diff} diff */
  function drawToolbar({summary, changes, repos = [], digests, final, note: why}) {
    const total = summary.changed + summary.deleted + summary.repos, held = summary.held + repos.filter(hasHeld).length;
    fill(status, describe(summary) || why || 'No changes so far', held > 0 && `; ${held} held back as risky`,
      el('span', 'dim', !final && ' · live', total > 0 && !decides && ' · an API key cannot apply'));
    save.hidden = !total;
    applyAll.hidden = !total || !decides;
    discardAll.hidden = applyAll.hidden || !final || run.contained;
    riskyLabel.hidden = applyAll.hidden || !held && !run.contained;
    applyAll.classList.toggle('risky', summary.held + repos.filter(repo => repo.held).length === total);
    // A tick is for the risky files as they were read.
    const risks = changes.map((change, i) => change.held && [change, digests?.[i]]).filter(Boolean);
    if (riskChanged([held, risks, repos.filter(hasHeld)])) risky.checked = false;
  }

  /** @param {Diff} diff */
  function draw(diff) {
    const {repos = [], ignored = [], notes = []} = diff;
    shown = diff;
    drawToolbar(diff);
    const contained = () => el('p', 'notice bad', 'This run was contained, so all of its changes count as risky. Read its alerts first.');
    drawFiles([
      run.contained && !save.hidden && {key: 'contained', make: contained},
      ...notes.slice(0, 100).map(n => ({key: `note ${n.path} ${n.why}`, make: () => el('p', 'notice warn', code(n.path), ': ' + n.why)})),
      ...repos.slice(0, mostRepos).map(repo => ({key: 'repo ' + repo.path, value: repo, make: old => repoCard(repo, old?.open ?? true)})),
      ...cards(diff, decides),
      ...ignored.slice(0, mostFolds).map(fold =>
        ({key: 'fold ' + fold.path, value: fold, make: old => foldCard(fold, old?.open ?? false)})),
      (repos.length > mostRepos || ignored.length > mostFolds) &&
        note('Not every repository and ignored folder is listed. Save the patch to read them.'),
    ]);
    if (appliedChanged([diff.applies, diff.last_apply, diff.conflicts])) fill(applied, ...appliedNotices(id, diff, refresh));
    arm();
  }

  /** @param {() => boolean} [wait] says to leave the page as it is */
  async function load(wait) {
    const mine = ++loads;
    /** @type {Diff} */
    const diff = await get(`/runs/${id}/diff`, signal);
    if (mine !== loads || wait?.() || !diffChanged([diff, run.contained])) return;
    // Under a busy run, that would leave no time to read it.
    if (diff.final || Date.now() - failedAt > aimTime) fill(failure);
    draw(diff);
  }

  // An ended run adds nothing, but the user's own edits and commands still change what would be applied.
  const refresh = poll(signal, () => (shown?.final ? 3000 : 1000), problem.say, async () => {
    if (!busy && (!shown || !element.hidden && !document.hidden)) await load(() => performance.now() - aimed < aimTime);
    return true;
  });
  runChanged([run.state, run.changes]);

  return {
    element,
    opened() {
      fill(failure);
      if (shown) refresh();
    },
    update(latest) {
      run = latest;
      if (runChanged([run.state, run.changes])) refresh();
    },
  };
}
