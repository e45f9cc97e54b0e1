// Builds the page. Every string goes through text(), so none is ever markup.

/** @typedef {Node | string | false | null | undefined} Child */

// What a browser would obey, hide or draw as a blank. Space, tab and newline stay.
const unseen = /((?:(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

/**
 * Spells out control, bidirectional and invisible characters.
 * @param {string} value
 * @returns {Node[]}
 */
function text(value) {
  const parts = value.split(unseen);
  // A flood of them is spelt out unmarked, so that it costs one node.
  if (parts.length > 200) return [new Text(parts.map((part, i) => (i % 2 ? spell(part) : part)).join(''))];
  return parts.map((part, i) => {
    if (i % 2 === 0) return new Text(part);
    return Object.assign(document.createElement('mark'), {textContent: spell(part)});
  });
}

/** @param {string} characters @returns {string} */
function spell(characters) {
  return Array.from(characters, c => {
    const hex = (c.codePointAt(0) ?? 0).toString(16);
    return hex.length > 4 ? '\\U' + hex.padStart(8, '0') : '\\u' + hex.padStart(4, '0');
  }).join('');
}

/**
 * Replaces an element's content.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 * @returns {E}
 */
export function fill(element, ...children) {
  const content = new DocumentFragment();
  for (const child of children) {
    if (child) content.append(...(typeof child === 'string' ? text(child) : [child]));
  }
  element.replaceChildren(content);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Partial<HTMLElementTagNameMap[K]>} properties or just the class
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function el(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? {className: properties} : properties);
  return fill(element, ...children);
}

/** One line of a sandbox's text, in the order of its bytes. @param {string} value @returns {HTMLElement} */
export const code = value => el('code', '', value.replace(/[\t\n]/g, c => (c === '\n' ? '\\n' : '\\t')));

/** @param {string} tone @param {string} label @returns {HTMLElement} */
export const badge = (tone, label) => el('span', 'badge ' + tone, label);

/** @param {string} label @param {() => void} onchange @returns {[HTMLLabelElement, HTMLInputElement]} */
export function checkbox(label, onchange) {
  const input = el('input', {type: 'checkbox', onchange});
  return [el('label', 'check', input, label), input];
}

/** @param {string[]} titles @param {HTMLElement} body @param {string} className @returns {HTMLTableElement} */
export const table = (titles, body, className) =>
  el('table', className, el('thead', '', el('tr', '', ...titles.map(title => el('th', {scope: 'col'}, title)))), body);

/**
 * Returns a test of whether a value differs from the last one tested. Drawing
 * only then keeps the reader's focus and selection.
 * @returns {(value: unknown) => boolean}
 */
export function watcher() {
  let last = '';
  return value => last !== (last = JSON.stringify(value));
}
