// Asks before a step that is hard to take back, and keeps a double click from taking two.

import {explain} from './api.js';
import {alertBox, el} from './dom.js';

/** @import {Child} from './dom.js' */

/** How long, in milliseconds, a button that has just come under the pointer stays disabled. */
export const settle = 500;

/** Drops the further clicks of a series that began on a button, whatever is under the pointer by then. */
export function ignoreDoubleClicks() {
  let onButton = false;
  addEventListener('click', event => {
    if (event.detail <= 1) {
      onButton = event.target instanceof Element && event.target.closest('button') !== null;
    } else if (onButton) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, {capture: true});
  addEventListener('keydown', event => {
    if (event.repeat && event.key === 'Enter') event.preventDefault();
  }, {capture: true});
}

/**
 * Shows a question, and takes the step if the answer is yes. A failure is shown in the dialog, and goes with it.
 * @param {{title: string, verb: string, harmless?: boolean, step: () => Promise<unknown>}} question
 * @param {...Child} body
 * @returns {Promise<boolean>} whether the step was taken
 */
export function confirm({title, verb, harmless, step}, ...body) {
  const problem = alertBox();
  const cancel = el('button', {type: 'button', onclick: () => dialog.close()}, 'Cancel');
  const yes = el('button', {className: harmless ? 'primary' : 'danger', disabled: true}, verb);
  const fields = el('fieldset', '', el('h2', '', title), ...body, problem.element, el('div', 'buttons', cancel, yes));
  const form = el('form', '', fields), dialog = el('dialog', {className: 'card', ariaLabel: title}, form);
  form.onsubmit = async event => {
    event.preventDefault();
    fields.disabled = true;
    problem.say('');
    try {
      await step();
      dialog.close('taken');
    } catch (error) {
      problem.say(explain(error));
      fields.disabled = false;
      (form.querySelector('input') ?? cancel).focus();
    }
  };
  form.oninput = () => problem.say('');
  dialog.oncancel = event => fields.disabled && event.preventDefault();
  const closed = new AbortController();
  addEventListener('hashchange', () => dialog.close(), {signal: closed.signal});
  document.body.append(dialog);
  dialog.showModal();
  setTimeout(() => (yes.disabled = false), settle);
  return new Promise(resolve => (dialog.onclose = () => {
    closed.abort();
    dialog.remove();
    resolve(dialog.returnValue === 'taken');
  }));
}
