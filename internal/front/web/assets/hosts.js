// The hosts that a run reached, or tried to.

import {badge, code, el, fill, table, watcher} from './dom.js';
import {clock, size} from './format.js';

/** @import {Activity, Host, Run} from './api.js' */

/** @param {Host} host @returns {HTMLElement} */
function row(host) {
  const number = (/** @type {number} */ n, word = n.toLocaleString('en')) => el('td', n ? 'number' : 'number dim', n ? word : '–');
  return el('tr', host.blocked ? 'warn' : '',
    el('td', '', code(host.host), host.ports.length > 0 && el('span', 'dim', ` :${host.ports.join(', :')}`)),
    el('td', 'number', host.blocked ? badge('warn', `${host.blocked} blocked`) : el('span', 'dim', '–')),
    number(host.lookups), number(host.connections), number(host.requests),
    number(host.sent, size(host.sent)), number(host.received, size(host.received)),
    el('td', 'number dim', clock(host.last)),
    el('td', '', code(host.rules.join(', '))));
}

/** @returns {{element: HTMLElement, update: (run: Run, activity: Activity) => void}} */
export function hostsView() {
  const element = el('section', 'hosts'), changed = watcher();
  const rows = el('tbody', ''), note = el('p', 'dim');
  const scroller = el('div', {className: 'scroll card', tabIndex: 0, role: 'region', ariaLabel: 'Hosts'},
    table(['Host', 'Blocked', 'Lookups', 'Connections', 'Requests', 'Sent', 'Received', 'Last', 'Rules'], rows, ''));
  fill(element, scroller, note);
  return {
    element,
    update(run, {hosts, hosts_cut: cut}) {
      if (!changed([hosts, cut])) return;
      scroller.hidden = !hosts.length;
      fill(rows, ...hosts.map(row));
      fill(note, !hosts.length && 'This run has tried no host.', cut && 'There were more hosts than fit here; the timeline has them all. ',
        ...(hosts.some(host => host.blocked) ? [code(`glassroom why ${run.id}`), ' gives the narrowest rule that would allow each blocked action.'] : []));
    },
  };
}
