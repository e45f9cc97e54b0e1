// One run: its facts, its plots and its tabs.

import {Refusal, get, poll} from './api.js';
import {changesView} from './changes.js';
import {badge, code, el, fill, watcher} from './dom.js';
import {count, span} from './format.js';
import {hostsView} from './hosts.js';
import {plots} from './plots.js';
import {isLive, stateBadge} from './runs.js';
import {timelineView} from './timeline.js';

/** @import {Activity, Run} from './api.js' */
/** @typedef {{element: HTMLElement, update?: (run: Run, activity: Activity) => void}} Panel */

export const tabs = ['timeline', 'hosts', 'changes'];

/** @param {AbortSignal} signal @param {string} id @param {boolean} decides */
export function runView(signal, id, decides) {
  const title = el('div', 'title'), facts = el('div', 'facts'), took = el('span', 'dim');
  const problem = el('p', {className: 'notice bad', role: 'alert'});
  const charts = el('div', 'plots'), body = el('div', 'panel');
  const links = tabs.map(tab => el('a', {href: `#/runs/${id}/${tab}`}));
  const lower = el('div', {className: 'lower', hidden: true}, charts, el('nav', {className: 'tabs', ariaLabel: 'Parts of the run'}, ...links), body);
  const [headChanged, tabsChanged] = [watcher(), watcher()];
  /** @type {Map<string, Panel>} */
  const panels = new Map();
  /** @type {[Run, Activity] | undefined} */
  let latest;
  let opened = tabs[0];

  function show() {
    if (!latest) return;
    lower.hidden = false;
    const panel = panels.get(opened) ?? (opened === 'hosts' ? hostsView() : opened === 'changes' ? changesView(signal, id, decides) : timelineView(signal, latest[0]));
    panels.set(opened, panel);
    if (body.firstChild !== panel.element) fill(body, panel.element);
    panel.update?.(...latest);
    links.forEach((link, i) => (link.ariaCurrent = tabs[i] === opened ? 'page' : null));
  }

  /** @param {Run} run */
  function drawHead(run) {
    fill(took, `${new Date(run.started).toLocaleString('en-GB', {dateStyle: 'medium', timeStyle: 'short'})}`,
      (run.ended || isLive(run)) && ` · ${span((run.ended ? Date.parse(run.ended) : Date.now()) - Date.parse(run.started))}`);
    if (!headChanged(run)) return;
    fill(title, el('h1', '', run.name ?? run.id), run.name && el('span', 'dim', run.id), stateBadge(run), took);
    fill(facts, el('div', {className: 'command', tabIndex: 0}, code(run.sandbox ? `sandbox ${run.sandbox}` : run.command)),
      el('p', 'dim', [run.isolation, run.emulated && 'emulated: no security boundary', run.level, run.image && `image ${run.image}`, run.owner && `key ${run.owner}`, run.folder].filter(Boolean).join(' · ')),
      run.reason && el('p', 'notice ' + (run.contained ? 'bad' : 'warn'), run.reason),
      run.sealed && el('p', 'notice', 'This run is encrypted. Read it with ', code(`glassroom log ${id} --identity FILE`), '.'));
  }

  /** @param {Run} run @param {Activity} activity */
  function drawTabs(run, {blocked, alerts, hosts}) {
    if (!tabsChanged([blocked, alerts, hosts.length, run.changes])) return;
    const {state, files = 0, deleted = 0} = run.changes;
    fill(links[0], 'Timeline', alerts > 0 && badge('bad', count(alerts, 'alert')), blocked > 0 && badge('warn', `${blocked} blocked`));
    fill(links[1], 'Hosts', hosts.length > 0 && badge('', String(hosts.length)));
    fill(links[2], 'Changes', state === 'unapplied' ? badge('info', files + deleted ? count(files + deleted, 'file') : state) : state && state !== 'none' && badge('', state));
  }

  let settled = false;
  poll(signal, 1000, text => text !== problem.textContent && fill(problem, text), async () => {
    /** @type {Run} */
    const run = await get(`/runs/${id}`, signal).catch(error => {
      lower.hidden ||= error instanceof Refusal && error.status === 404;
      throw error;
    });
    drawHead(run);
    if (run.sealed) {
      lower.hidden = true;
      latest = undefined;
      return false;
    }
    /** @type {Activity} */
    const activity = settled && latest ? latest[1] : await get(`/runs/${id}/activity`, signal);
    if (!settled) fill(charts, ...plots(run, activity));
    settled = !isLive(run);
    latest = [run, activity];
    drawTabs(run, activity);
    show();
    return true;
  });

  return {
    id,
    element: el('article', 'run', title, facts, problem, lower),
    /** @param {string} tab */
    open(tab) {
      opened = tabs.includes(tab) ? tab : tabs[0];
      show();
    },
  };
}
