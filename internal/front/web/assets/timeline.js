// A run's events, followed as they come.

import {download, explain, get, poll} from './api.js';
import {badge, checkbox, code, el, fill, table} from './dom.js';
import {clock, count} from './format.js';

/** @import {EventPage, Run, RunEvent} from './api.js' */

const mostRows = 1000;
const kinds = {
  '': 'All kinds', 'dns,net,http': 'Network', file: 'Files', process: 'Processes', tool: 'Tools',
  approval: 'Approvals', secret: 'Secrets', usage: 'Usage', 'alert,limit,loss': 'Alerts and limits', syscall: 'System calls',
};

/** @param {RunEvent} event @param {string | undefined} project @returns {HTMLElement} */
function row(event, project) {
  const local = project && event.kind.startsWith('file.') && event.target?.startsWith(project + '/');
  const grave = event.verdict === 'breach' || event.kind === 'alert' || event.kind === 'loss';
  const tone = grave ? 'bad' : event.verdict === 'blocked' ? 'warn' : '';
  return el('tr', tone,
    el('td', {className: 'dim', title: event.time}, clock(event.time)),
    el('td', 'dim', tone ? badge(tone, event.verdict ?? event.kind) : event.verdict),
    el('td', 'dim', event.kind),
    el('td', '', code(local ? event.text.replace(project + '/', './') : event.text)),
    el('td', tone ? '' : 'dim', code(event.rule ?? '')));
}

/** @param {AbortSignal} signal @param {Run} run @returns {{element: HTMLElement, update: () => void}} */
export function timelineView(signal, {id, folder}) {
  const rows = el('tbody', ''), status = el('p', 'status dim'), problem = el('p', {className: 'notice bad', role: 'alert'});
  const damage = el('p', {className: 'notice bad', hidden: true}, 'The record is damaged. See ', code(`glassroom log ${id} --verify`), '.');
  const scroller = el('div', {className: 'scroll card', tabIndex: 0, role: 'region', ariaLabel: 'Events'},
    table(['Time', 'Verdict', 'Kind', 'What', 'Rule'], rows, 'events'));
  const search = el('input', {type: 'search', placeholder: 'Search events', ariaLabel: 'Search events'});
  const kind = el('select', {ariaLabel: 'Kind of event', onchange: load}, ...Object.entries(kinds).map(([value, label]) => el('option', {value}, label)));
  const [blockedLabel, blocked] = checkbox('Blocked only', load);
  const [allLabel, all] = checkbox('Routine events', load);
  const onclick = () => download(`/runs/${id}/record`, `${id}.jsonl`).catch(error => fill(problem, explain(error)));
  let loading = new AbortController();
  let typing = 0;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(load, 200);
  };

  // The view follows the end, unless the reader has scrolled away from it.
  let following = true;
  scroller.onscroll = () => (following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 30);
  const follow = () => following && scroller.scrollTo(0, scroller.scrollHeight);

  function load() {
    loading.abort();
    loading = new AbortController();
    const until = AbortSignal.any([signal, loading.signal]);
    const query = new URLSearchParams({
      tail: 'true', limit: String(mostRows), kind: kind.value, search: search.value,
      blocked: String(blocked.checked), brief: String(!all.checked),
    });
    let after = 0, earlier = 0;
    following = true;
    poll(until, 700, text => text !== problem.textContent && fill(problem, text), async () => {
      /** @type {EventPage} */
      const page = await get(`/runs/${id}/events?after=${after}&${query}`, until);
      if (after === 0) fill(rows);
      after = page.next;
      rows.append(...page.events.map(event => row(event, folder)));
      for (earlier += page.skipped; rows.childElementCount > mostRows; earlier++) rows.firstElementChild?.remove();
      damage.hidden &&= !page.damaged;
      fill(status, earlier ? `The last ${count(mostRows, 'event')}; search to reach the ${earlier.toLocaleString('en')} before them` : count(rows.childElementCount, 'event'),
        !page.done && ' · live');
      if (page.events.length) follow();
      return !page.done;
    });
  }

  load();
  return {
    element: el('section', 'timeline',
      el('div', 'toolbar', search, kind, blockedLabel, allLabel, status, el('button', {className: 'quiet', onclick}, 'Save record')),
      problem, damage, scroller),
    // Leaving the tab resets its scrolling.
    update: () => void (scroller.scrollTop === 0 && follow()),
  };
}
