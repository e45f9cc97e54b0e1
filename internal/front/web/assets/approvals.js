// The requests that wait for a person.
//
// A workload can withdraw a request and make another at any moment. So a card
// keeps its place when its request has gone, and a new card's buttons wait a
// little: a click aimed at one request cannot land on another.

import {Refusal, explain, get, poll, post} from './api.js';
import {alertBox, badge, code, el, fill, project} from './dom.js';
import {count, span} from './format.js';

/** @import {Held, HeldRequest, Outcome} from './api.js' */

const settle = 1000, mostLines = 100000, mostCards = 100;

/** @param {HeldRequest} held @param {boolean} decides */
function card(held, decides) {
  const state = el('p', 'state dim'), problem = alertBox();
  const showable = held.lines.length <= mostLines;
  const request = el('pre', {tabIndex: 0, role: 'region', ariaLabel: 'What would be sent'}, el('code', '', held.lines.slice(0, mostLines).join('\n')));
  const extent = el('p', 'extent dim');
  const measure = new ResizeObserver(() => {
    const partial = request.scrollHeight > request.clientHeight || !showable;
    extent.className = partial ? 'notice warn' : 'extent dim';
    fill(extent, !showable ? `Too long to show here. Read it with: glassroom approvals ${held.run}`
      : partial ? `Only part is in view: scroll through all ${count(held.lines.length, 'line')}.` : 'That is all of it. Secrets are still placeholders here.');
  });
  measure.observe(request);
  let over = false, explained = false, arming = 0;

  /** @param {Outcome} how */
  function close({outcome, reason}) {
    over = buttons.disabled = true;
    explained = outcome !== 'unknown';
    element.classList.add('over');
    problem.say('');
    fill(state, badge({approved: 'good', rejected: 'bad'}[outcome] ?? 'warn', explained ? outcome : 'no longer waiting'), reason);
  }

  /** @param {string} label @param {'approve' | 'reject'} verb @param {boolean} forRun @returns {HTMLButtonElement} */
  const button = (label, verb, forRun) => el('button', {
    className: verb === 'approve' && !forRun ? 'primary' : '',
    disabled: verb === 'approve' && !(decides && showable),
    async onclick() {
      element.focus();
      buttons.disabled = true;
      try {
        await post(`/approvals/${held.id}/${verb}`, {for_run: forRun});
        close({outcome: verb === 'approve' ? 'approved' : 'rejected', reason: forRun ? 'by you, for this run' : 'by you'});
      } catch (error) {
        if (!over) problem.say(explain(error));
        buttons.disabled = over;
      }
    },
  }, label);

  const buttons = el('fieldset', {className: 'toolbar', disabled: true},
    button('Reject', 'reject', false), button('Reject for this run', 'reject', true),
    el('span', 'status dim', !decides && 'An API key cannot approve.'),
    button('Approve for this run', 'approve', true), button('Approve once', 'approve', false));
  const element = el('section', {className: 'approval card', tabIndex: -1, ariaLabel: `Request ${held.id}`},
    el('div', 'head', el('a', {href: `#/runs/${held.run}`}, held.run_name ?? `Run ${held.run}`),
      project(held.folder), el('span', 'lines dim', 'held by ', code(held.rule))),
    state, request, extent,
    el('p', 'extent dim', '“For this run” also answers every other ', code(held.scope), ', whatever it carries.'),
    problem.element, buttons);

  function arm() {
    buttons.disabled = true;
    clearTimeout(arming);
    arming = setTimeout(() => (buttons.disabled = over), settle);
  }
  arm();
  return {
    element,
    arm,
    isOver: () => over,
    remove() {
      measure.disconnect();
      element.remove();
    },
    /** @param {boolean} waiting @param {AbortSignal} signal */
    async update(waiting, signal) {
      if (waiting && !over) fill(state, `Times out in ${span(Date.parse(held.expires) - Date.now())}`);
      if (waiting || explained) return;
      /** @type {Outcome} */
      const how = await get(`/approvals/${held.id}/outcome`, signal).catch(error => {
        if (error instanceof Refusal && error.status === 404) return {outcome: 'run ended', reason: 'the run has been removed'};
        throw error;
      });
      if (!explained) close(how);
    },
  };
}

/** @param {AbortSignal} signal @param {boolean} decides @param {(waiting: number) => void} counted */
export function approvalsView(signal, decides, counted) {
  /** @type {Map<string, ReturnType<typeof card>>} */
  const cards = new Map();
  const list = el('div', 'files'), note = el('p', 'dim'), problem = alertBox();
  const element = el('div', 'approvals scroll',
    el('div', 'title', el('h1', '', 'Approvals'), el('button', {className: 'quiet', onclick: sweep}, 'Clear answered')),
    list, note, problem.element);
  let lastCount = -1;

  function sweep() {
    for (const [id, shown] of cards) {
      if (shown.isOver()) {
        shown.remove();
        cards.delete(id);
      } else shown.arm();
    }
  }

  poll(signal, 1000, problem.say, async () => {
    /** @type {{approvals: Held[], silent: string[]}} */
    const {approvals, silent} = await get('/approvals', signal);
    if (approvals.length !== lastCount) counted((lastCount = approvals.length));
    for (const {id} of approvals) {
      if (!element.isConnected || cards.has(id) || cards.size >= mostCards) continue;
      try {
        const made = card(await get(`/approvals/${id}`, signal), decides);
        cards.set(id, made);
        list.append(made.element);
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 404)) throw error;
      }
    }
    // The requests of a run that does not answer may still be waiting.
    const waits = (/** @type {string} */ id) => approvals.some(held => held.id === id) || silent.some(run => id.startsWith(run + '-'));
    for (const [id, shown] of cards) await shown.update(waits(id), signal);
    fill(note, !approvals.length && 'No request is waiting. ', cards.size >= mostCards && 'Clear the answered ones to see more. ',
      silent.length > 0 && `These runs do not answer: ${silent.join(', ')}.`);
    return true;
  });

  return {
    /** @returns {HTMLElement} */
    open() {
      sweep();
      return element;
    },
  };
}
