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

/** A project, by its folder's last name. @param {string} [folder] @returns {HTMLElement} */
export const project = (folder = '') => el('span', {className: 'project', title: folder}, folder.split('/').at(-1) || folder);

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

/**
 * A place for a problem, which is announced once however often it is said.
 * @returns {{element: HTMLElement, say: (text: string) => void}}
 */
export function alertBox() {
  const element = el('p', {className: 'notice bad', role: 'alert'}), changed = watcher();
  return {element, say: text => void (changed(text) && fill(element, text))};
}

/** @typedef {{key: string, value?: unknown, make: (old?: HTMLElement) => HTMLElement}} Item */

/**
 * Returns a function that makes a list's children match some items. An item is made again only when its
 * value changes, and the others are not touched, so the reader keeps their place, focus and selection.
 * @param {HTMLElement} list
 * @returns {(items: (Item | false)[]) => void}
 */
export function keyedList(list) {
  /** @type {Map<string, {element: HTMLElement, value: string | undefined}>} */
  let drawn = new Map();
  return items => {
    const before = drawn, focused = document.activeElement;
    drawn = new Map();
    for (const item of items) {
      if (!item) continue;
      let {key} = item;
      while (drawn.has(key)) key += '\0'; // two names that are not UTF-8 can read alike
      const old = before.get(key), value = JSON.stringify(item.value);
      drawn.set(key, {element: old && old.value === value ? old.element : item.make(old?.element), value});
    }
    for (const [key, {element}] of before) if (drawn.get(key)?.element !== element) element.remove();
    let next = list.firstElementChild;
    for (const {element} of drawn.values()) {
      if (element === next) next = next.nextElementSibling;
      else list.insertBefore(element, next);
    }
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({preventScroll: true});
  };
}
