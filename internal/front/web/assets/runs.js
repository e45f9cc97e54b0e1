// The list of runs.

import {get, poll} from './api.js';
import {badge, code, el, fill, watcher} from './dom.js';
import {ago, count} from './format.js';

/** @import {Run} from './api.js' */

/** @param {Run} run @returns {boolean} */
export const isLive = run => run.state === 'running' || run.state === 'suspended';

/** @param {Run} run @returns {HTMLElement} */
export function stateBadge(run) {
  if (isLive(run)) return badge(run.state === 'running' ? 'live' : 'warn', run.status);
  return badge(run.exit === 0 && !run.contained ? '' : 'bad', run.status);
}

/** @param {HTMLElement} link @param {Run} run */
function draw(link, run) {
  fill(link,
    el('span', 'row', el('strong', '', run.name ?? run.id), el('span', 'dim', ago(run.started))),
    code(run.sandbox ?? run.command.slice(0, 200)),
    el('span', 'badges', stateBadge(run),
      run.alerts > 0 && badge('bad', count(run.alerts, 'alert')),
      run.blocked > 0 && badge('warn', `${run.blocked} blocked`),
      run.changes.state === 'unapplied' && badge('info', 'unapplied')));
}

/**
 * @param {AbortSignal} signal
 * @param {(problem: string) => void} report
 * @param {() => void} loaded called after each refresh
 */
export function runList(signal, report, loaded) {
  const pageSize = 100, most = 1000;
  /** @type {Map<string, {link: HTMLAnchorElement, changed: (value: unknown) => boolean}>} */
  const items = new Map();
  /** @type {Run[]} */
  let runs = [];
  /** @type {string | undefined} */
  let selected;
  let limit = pageSize;
  const list = el('div', 'run-list');
  const search = el('input', {type: 'search', placeholder: 'Filter runs', ariaLabel: 'Filter runs', oninput: show});
  const more = el('button', {className: 'quiet', hidden: true, onclick: () => (limit = Math.min(most, limit + 3 * pageSize))});
  const key = (/** @type {string} */ name) => el('kbd', '', name);
  const help = el('p', 'keys dim', key('j'), key('k'), ' runs ', key('1'), key('2'), key('3'), ' tabs ', key('a'), ' approvals ', key('/'), ' search');

  // Links are kept and moved, not made anew, so that focus stays.
  function show() {
    for (const [id, {link}] of items) {
      if (!runs.some(run => run.id === id)) {
        link.remove();
        items.delete(id);
      }
    }
    const focused = document.activeElement;
    runs.forEach((run, i) => {
      const item = items.get(run.id) ?? {link: el('a', {href: `#/runs/${run.id}`}), changed: watcher()};
      items.set(run.id, item);
      if (item.changed([run, ago(run.started)])) draw(item.link, run);
      item.link.ariaCurrent = run.id === selected ? 'page' : null;
      item.link.hidden = ![run.id, run.name, run.sandbox, run.owner, run.command, run.folder, run.status, run.changes.state].join('\n').toLowerCase().includes(search.value.toLowerCase());
      if (list.children[i] !== item.link) list.insertBefore(item.link, list.children[i] ?? null);
    });
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
  }

  poll(signal, 2000, report, async () => {
    /** @type {{runs: Run[], total: number}} */
    const page = await get(`/runs?limit=${limit}`, signal);
    runs = page.runs;
    more.hidden = page.total === runs.length;
    more.disabled = limit === most;
    fill(more, `${page.total - runs.length} older${more.disabled ? ': see glassroom ls' : '…'}`);
    show();
    loaded();
    return true;
  });

  return {
    element: el('nav', {className: 'runs', ariaLabel: 'Runs'}, search, el('div', 'scroll', list, more), help),
    /** @returns {string | undefined} */
    first: () => runs[0]?.id,
    /** @param {string | undefined} id */
    select(id) {
      selected = id;
      show();
    },
    /** @param {number} by */
    step(by) {
      const links = [...list.querySelectorAll('a')].filter(link => !link.hidden);
      const next = links[links.findIndex(link => link.hash === `#/runs/${selected}`) + by];
      next?.focus();
      next?.click();
    },
  };
}
