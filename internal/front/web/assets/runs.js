// The list of runs.

import {get, poll} from './api.js';
import {alertBox, badge, code, el, fill, keyedList, project} from './dom.js';
import {ago, count} from './format.js';

/** @import {Run} from './api.js' */

/** @param {Run} run @returns {boolean} */
export const isLive = run => run.state === 'running' || run.state === 'suspended';

/** @param {Run} run @returns {HTMLElement} */
export function stateBadge(run) {
  if (isLive(run)) return badge(run.state === 'running' ? 'live' : 'warn', run.status);
  return badge(run.exit === 0 && !run.contained ? '' : 'bad', run.status);
}

/** @param {HTMLElement} link @param {Run} run @returns {HTMLElement} */
function draw(link, run) {
  return fill(link,
    el('span', 'row', el('strong', '', run.name ?? run.id), project(run.folder), el('span', 'dim', ago(run.started))),
    code(run.sandbox ?? run.command.slice(0, 200)),
    el('span', 'badges', stateBadge(run),
      run.alerts > 0 && badge('bad', count(run.alerts, 'alert')),
      run.blocked > 0 && badge('warn', `${run.blocked} blocked`),
      run.changes.state === 'unapplied' && badge('info', 'unapplied')));
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} loaded called after each refresh
 */
export function runList(signal, loaded) {
  const pageSize = 100, most = 1000, filterKey = 'glassroom.filter';
  /** @type {Run[]} */
  let runs = [];
  /** @type {string | undefined} */
  let selected;
  let limit = pageSize, typing = 0;
  const list = el('div', 'run-list'), drawList = keyedList(list), problem = alertBox();
  const none = el('p', {className: 'extent dim', hidden: true}, 'No run has all of those words.');
  const value = sessionStorage.getItem(filterKey) ?? '';
  const search = el('input', {type: 'search', placeholder: 'Filter runs', ariaLabel: 'Filter runs', value});
  search.oninput = () => {
    sessionStorage.setItem(filterKey, search.value);
    clearTimeout(typing);
    typing = setTimeout(refresh, 150);
  };
  const more = el('button', {className: 'quiet', hidden: true});
  more.onclick = () => {
    limit = Math.min(most, limit + 3 * pageSize);
    refresh();
  };
  const key = (/** @type {string} */ name) => el('kbd', '', name);
  const help = el('p', 'keys dim', el('span', '', key('j'), key('k'), ' runs'), el('span', '', key('1'), '–', key('5'), ' tabs'),
    el('span', '', key('a'), ' approvals'), el('span', '', key('/'), ' search'));

  function show() {
    drawList(runs.map(run => ({
      key: run.id, value: [run, ago(run.started)], make: old => draw(old ?? el('a', {href: `#/runs/${run.id}`}), run),
    })));
    for (const link of list.querySelectorAll('a')) link.ariaCurrent = link.hash === `#/runs/${selected}` ? 'page' : null;
  }

  const refresh = poll(signal, 2000, problem.say, async () => {
    const words = search.value.trim();
    /** @type {{runs: Run[], total: number}} */
    const page = await get(`/runs?${new URLSearchParams({limit: String(limit), search: words})}`, signal);
    runs = page.runs;
    none.hidden = runs.length > 0 || !words;
    more.hidden = page.total === runs.length;
    more.disabled = limit === most;
    fill(more, `${page.total - runs.length} older${more.disabled ? ': filter to find them' : '…'}`);
    show();
    loaded();
    return true;
  });

  return {
    element: el('nav', {className: 'runs', ariaLabel: 'Runs'}, search, problem.element, el('div', 'scroll', list, none, more), help),
    /** @returns {string | undefined} */
    first: () => runs[0]?.id,
    /** @returns {boolean} whether the filter hides every run */
    allFiltered: () => !none.hidden,
    /** @param {string | undefined} id */
    select(id) {
      selected = id;
      show();
    },
    /** @param {number} by */
    step(by) {
      const links = [...list.querySelectorAll('a')];
      const next = links[links.findIndex(link => link.hash === `#/runs/${selected}`) + by];
      next?.focus();
      next?.click();
    },
  };
}
