// The hosts that a run reached or tried to, and allowing more of them.

import {post} from './api.js';
import {confirm} from './confirm.js';
import {badge, code, el, fill, keyedList, watcher} from './dom.js';
import {clock, count, size} from './format.js';
import {isLive} from './runs.js';

/** @import {Activity, Host, Run} from './api.js' */

/** @param {string} id @param {Host} [host] @returns {Promise<boolean>} */
function allow(id, host) {
  const input = el('input', {required: true, spellcheck: false, autocapitalize: 'off', value: host?.allowable?.join(' ') ?? ''});
  const step = () => post(`/runs/${id}/allow`, {hosts: input.value.split(/[\s,]+/).filter(Boolean)});
  return confirm({title: host ? `Allow ${host.host}?` : 'Allow a host?', verb: 'Allow for this run', harmless: !host?.warning, step},
    el('p', 'notice bad', host?.warning),
    el('p', '', 'The run can then send it anything that it can read. The policy file is not changed.'),
    el('label', '', 'HOST for ports 80 and 443, or HOST:PORT', input));
}

/** @param {string} id @param {string[]} hosts @returns {Promise<boolean>} */
const deny = (id, hosts) => confirm({title: `Deny ${hosts.join(', ')}?`, verb: 'Deny', step: () => post(`/runs/${id}/deny`, {hosts})},
  el('p', '', 'Its open connections are cut, and new ones are refused.'));

/** @param {Host} host @returns {HTMLElement} */
function about(host) {
  const figures = [
    host.lookups && count(host.lookups, 'lookup'), host.connections && count(host.connections, 'connection'),
    host.requests && count(host.requests, 'request'), host.sent && `sent ${size(host.sent)}`,
    host.received && `received ${size(host.received)}`, `last at ${clock(host.last)}`,
  ];
  const refused = host.blocked > 0 && (!host.granted || Boolean(host.allowable));
  return el('div', refused ? 'about warn' : 'about',
    el('p', 'name', el('span', 'whole', code(host.host)), host.ports.length > 0 && el('span', 'dim', ` :${host.ports.join(', :')}`)),
    el('p', 'figures dim', figures.filter(Boolean).join(' · ')),
    el('p', 'verdict', host.granted && badge('good', 'allowed by you'), host.blocked > 0 && badge('warn', `${host.blocked} blocked`),
      refused && el('span', '', host.reason), el('span', 'dim', code(host.rules.join(', ')))));
}

/**
 * @param {string} id @param {boolean} decides @param {() => void} refresh
 * @returns {{element: HTMLElement, update: (run: Run, activity: Activity) => void}}
 */
export function hostsView(id, decides, refresh) {
  const rows = el('ul', ''), drawRows = keyedList(rows), note = el('p', 'status dim'), changed = watcher();
  const another = el('button', {onclick: () => allow(id).then(refresh)}, 'Allow a host');
  const scroller = el('div', {className: 'scroll card', tabIndex: 0, role: 'region', ariaLabel: 'Hosts'}, rows);

  /** @param {Host} host @returns {HTMLElement} */
  const actions = host => el('span', 'buttons',
    host.allowable && el('button', {ariaLabel: `Allow ${host.host}`, onclick: () => allow(id, host).then(refresh)}, 'Allow'),
    host.granted && el('button', {ariaLabel: `Deny ${host.host}`, onclick: () => deny(id, host.granted ?? []).then(refresh)}, 'Deny'));

  return {
    element: el('section', 'hosts', scroller, el('div', 'toolbar', note, another)),
    update(run, {hosts, hosts_cut: cut}) {
      // These take their network from a server's policy, or can have none.
      const steers = decides && isLive(run) && !run.sandbox && run.level !== 'strict' && run.isolation !== 'wasm';
      if (!changed([hosts, cut, steers])) return;
      scroller.hidden = !hosts.length;
      another.hidden = !steers;
      // A row is drawn anew as its figures grow, so its buttons are kept: a click may be half done.
      drawRows(hosts.map(host => ({
        key: JSON.stringify([host.host, host.allowable, host.granted, host.warning, steers]),
        value: host,
        make(old) {
          old?.firstElementChild?.replaceWith(about(host));
          return old ?? el('li', '', about(host), steers && (host.allowable || host.granted) && actions(host));
        },
      })));
      fill(note, !hosts.length && 'This run has tried no host.', cut && 'There were more hosts than fit here; the timeline has them all. ',
        hosts.some(host => host.blocked) &&
          el('span', '', code(`glassroom why ${id}`), ' gives the narrowest rule that would allow each blocked action.'));
    },
  };
}
