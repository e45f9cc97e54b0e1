// A run's events, followed as they come.

import {download, explain, get, poll} from './api.js';
import {alertBox, badge, checkbox, code, el, fill, table} from './dom.js';
import {clock, count} from './format.js';

/** @import {EventPage, Run, RunEvent} from './api.js' */
/** @import {Child} from './dom.js' */

const mostRows = 1000;
const kinds = {
  '': 'All kinds', 'dns,net,http': 'Network', file: 'Files', process: 'Processes', tool: 'Tools',
  approval: 'Approvals', steer: 'Your steps',
  secret: 'Secrets', usage: 'Usage', 'alert,limit,loss': 'Alerts and limits', syscall: 'System calls',
};

/** An event's text, which breaks before a host's name sooner than inside it. @param {RunEvent} event @returns {Child[]} */
function what({kind, target = '', text, short}) {
  const host = /^(dns|net|http|secret|approval|steer)/.test(kind) && target.replace(/^\w+:\/\//, '').split('/')[0];
  const at = host ? text.indexOf(host) : -1;
  if (!host || at < 0) return [code(short ?? text)];
  return [code(text.slice(0, at)), el('span', 'whole', code(host)), code(text.slice(at + host.length))];
}

/** @param {RunEvent} event @returns {HTMLElement} */
function row(event) {
  // What was held has its own row, with the verdict.
  const verdict = event.kind === 'approval' ? undefined : event.verdict;
  const grave = verdict === 'breach' || event.kind === 'alert' || event.kind === 'loss';
  const tone = grave ? 'bad' : verdict === 'blocked' ? 'warn' : event.kind === 'steer' ? 'info' : '';
  return el('tr', tone,
    el('td', {className: 'dim', title: event.time}, clock(event.time)),
    el('td', 'dim', tone ? badge(tone, verdict ?? event.kind) : verdict),
    el('td', 'dim', event.kind),
    el('td', 'what', ...what(event)),
    el('td', tone ? 'rule' : 'rule dim', code(event.rule ?? '')));
}

/** @param {AbortSignal} signal @param {string} id @returns {{element: HTMLElement, opened: () => void}} */
export function timelineView(signal, id) {
  const rows = el('tbody', ''), status = el('p', 'status dim'), problem = alertBox();
  const damage = el('p', {className: 'notice bad', hidden: true}, 'The record is damaged. See ', code(`glassroom log ${id} --verify`), '.');
  const scroller = el('div', {className: 'scroll card', tabIndex: 0, role: 'region', ariaLabel: 'Events'},
    table(['Time', 'Verdict', 'Kind', 'What', 'Rule'], rows, 'events'));
  const search = el('input', {type: 'search', placeholder: 'Search events', ariaLabel: 'Search events'});
  const kind = el('select', {ariaLabel: 'Kind of event', onchange: load}, ...Object.entries(kinds).map(([value, label]) => el('option', {value}, label)));
  const [blockedLabel, blocked] = checkbox('Blocked only', load);
  const [allLabel, all] = checkbox('Routine events', load);
  const onclick = () => download(`/runs/${id}/record`, `${id}.jsonl`).catch(error => problem.say(explain(error)));
  let loading = new AbortController();
  let typing = 0;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(load, 200);
  };

  /** @type {RunEvent[]} those that wait while the view is paused */
  let fresh = [];
  let passed = 0, earlier = 0, done = false, paused = false, scrolledAway = false, lastTop = 0;
  const pause = el('button', {className: 'pause', hidden: true});
  pause.onclick = () => {
    paused = !paused && !scrolledAway;
    scrolledAway = false;
    draw();
  };

  // Scrolling up pauses too, so that no row is dropped or moved while it is read.
  function noteScrolling() {
    if (!scroller.clientHeight) return;
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 30;
    scrolledAway = !atEnd && (scrolledAway || scroller.scrollTop < lastTop);
    lastTop = Math.max(scroller.scrollTop, atEnd || scrolledAway ? 0 : lastTop);
  }
  scroller.onscroll = () => {
    const before = scrolledAway;
    noteScrolling();
    if (scrolledAway !== before) draw();
  };

  function draw() {
    const following = !paused && !scrolledAway;
    if (following) {
      rows.append(...fresh.map(row));
      for (earlier += passed; rows.childElementCount > mostRows; earlier++) rows.firstElementChild?.remove();
      [fresh, passed] = [[], 0];
    }
    const waiting = fresh.length + passed;
    pause.hidden = done && !waiting;
    fill(pause, following ? 'Pause' : 'Follow');
    fill(status, count(rows.childElementCount, 'event'), earlier > 0 && `; search to reach the ${earlier.toLocaleString('en')} before them`,
      !pause.hidden && (following ? ' · live' : ` · ${waiting ? waiting.toLocaleString('en') + ' new' : 'paused'}`));
    if (following && scroller.clientHeight) {
      scroller.scrollTop = scroller.scrollHeight;
      lastTop = scroller.scrollTop;
    }
  }

  function load() {
    loading.abort();
    loading = new AbortController();
    const until = AbortSignal.any([signal, loading.signal]);
    const query = new URLSearchParams({
      tail: 'true', limit: String(mostRows), kind: kind.value, search: search.value,
      blocked: String(blocked.checked), brief: String(!all.checked),
    });
    let after = 0;
    poll(until, 700, problem.say, async () => {
      /** @type {EventPage} */
      const page = await get(`/runs/${id}/events?after=${after}&${query}`, until);
      noteScrolling();
      if (after === 0) {
        fill(rows);
        [fresh, passed, earlier, paused, scrolledAway] = [[], 0, 0, false, false];
      }
      const news = after === 0 || page.events.length > 0 || page.done;
      [after, done] = [page.next, page.done];
      fresh.push(...page.events);
      passed += page.skipped + fresh.splice(0, fresh.length - mostRows).length;
      damage.hidden &&= !page.damaged;
      if (news) draw();
      return !done;
    });
  }

  load();
  return {
    element: el('section', 'timeline',
      el('div', 'toolbar', search, kind, blockedLabel, allLabel), problem.element, damage, scroller,
      el('div', 'toolbar', status, pause, el('button', {className: 'quiet', onclick}, 'Save record'))),
    opened: draw,
  };
}
