// One run: its facts, its plots and its tabs.

import {Refusal, get, poll} from './api.js';
import {changesView} from './changes.js';
import {checkpointsView} from './checkpoints.js';
import {controls} from './controls.js';
import {alertBox, badge, code, el, fill, watcher} from './dom.js';
import {count, span} from './format.js';
import {hostsView} from './hosts.js';
import {plots} from './plots.js';
import {isLive, stateBadge} from './runs.js';
import {screenView} from './screen.js';
import {timelineView} from './timeline.js';

/** @import {Activity, Desktop, Run} from './api.js' */
/** @typedef {{element: HTMLElement, update?: (run: Run, activity: Activity) => void, opened?: () => void}} Panel */

export const tabs = ['timeline', 'hosts', 'changes', 'checkpoints', 'screen'];

/** @param {AbortSignal} left @param {string} id @param {boolean} decides */
export function runView(left, id, decides) {
  const removed = new AbortController(), signal = AbortSignal.any([left, removed.signal]);
  const title = el('div', 'title'), facts = el('div', 'facts'), took = el('span', 'dim');
  const problem = alertBox(), steering = el('span', '');
  const charts = el('div', 'plots'), body = el('div', 'panel');
  const links = tabs.map(tab => el('a', {href: `#/runs/${id}/${tab}`}));
  const lower = el('div', {className: 'lower', hidden: true},
    el('nav', {className: 'tabs', ariaLabel: 'Parts of the run'}, ...links), charts, body);
  const element = el('article', 'run', el('div', 'top', title, steering), facts, problem.element, lower);
  const headChanged = watcher(), stateChanged = watcher(), tabsChanged = watcher();
  /** @type {Map<string, Panel>} */
  const panels = new Map();
  /** @type {[Run, Activity] | undefined} */
  let latest;
  let opened = tabs[0], hasDesktop = false;

  /** @param {Run} run @returns {Panel} */
  function makePanel(run) {
    if (opened === 'hosts') return hostsView(id, decides, refresh);
    if (opened === 'screen') return screenView(signal, id);
    if (opened === 'changes') return changesView(signal, run, decides);
    return opened === 'checkpoints' ? checkpointsView(signal, run, decides) : timelineView(signal, id);
  }

  // Panels are hidden, not removed, so that each keeps its scrolling.
  function show() {
    if (!latest) return;
    lower.hidden = false;
    const panel = panels.get(opened) ?? makePanel(latest[0]);
    panels.set(opened, panel);
    charts.hidden = opened !== 'timeline' && opened !== 'hosts'; // the others need the room
    links[4].hidden = !hasDesktop && opened !== 'screen';
    if (!panel.element.parentNode) body.append(panel.element);
    for (const other of panels.values()) other.element.hidden = other !== panel;
    panel.update?.(...latest);
    links.forEach((link, i) => (link.ariaCurrent = tabs[i] === opened ? 'page' : null));
  }

  /** @param {Run} run */
  function drawHead(run) {
    fill(took, `${new Date(run.started).toLocaleString('en-GB', {dateStyle: 'medium', timeStyle: 'short'})}`,
      (run.ended || isLive(run)) && ` · ${span((run.ended ? Date.parse(run.ended) : Date.now()) - Date.parse(run.started))}`);
    if (stateChanged(run.state)) fill(steering, decides && isLive(run) && controls(run, () => latest?.[1].spend.at(-1), refresh));
    if (!headChanged({...run, blocked: 0, alerts: 0})) return;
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
    fill(links[3], 'Checkpoints');
    fill(links[4], 'Screen');
  }

  let settled = false;
  const refresh = poll(signal, 1000, problem.say, async () => {
    /** @type {Run} */
    const run = await get(`/runs/${id}`, signal).catch(error => {
      if (error instanceof Refusal && error.status === 404) {
        removed.abort();
        fill(element, el('div', 'empty', el('h1', '', `There is no run ${id}`),
          el('p', '', 'It may have been removed. Choose another from the list.')));
      }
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

  // Apart from the rest, which a slow sandbox must not delay, and which reports what is wrong with the server.
  poll(signal, 2000, () => {}, async () => {
    if (!latest) return true;
    const live = isLive(latest[0]);
    /** @type {Desktop} */
    const desktop = live ? await get(`/runs/${id}/desktop`, signal) : {running: false};
    if (hasDesktop !== desktop.running) {
      hasDesktop = desktop.running;
      show();
    }
    return live;
  });

  return {
    id,
    element,
    /** @param {string} tab */
    open(tab) {
      opened = tabs.includes(tab) ? tab : tabs[0];
      show();
      panels.get(opened)?.opened?.();
    },
  };
}
