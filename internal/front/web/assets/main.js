// The frame: signing in, the address, the theme and the keys.

import {forgetToken, get, hasToken, poll, setToken} from './api.js';
import {approvalsView} from './approvals.js';
import {ignoreDoubleClicks} from './confirm.js';
import {alertBox, code, el, fill} from './dom.js';
import {runView, tabs} from './run.js';
import {runList} from './runs.js';

let session = new AbortController();

/** Moves a token out of the address, where history and screenshots would keep it. @returns {boolean} */
function takeToken() {
  if (!location.hash.startsWith('#token=')) return false;
  setToken(location.hash.slice('#token='.length));
  history.replaceState(null, '', location.pathname);
  return true;
}

/** @returns {AbortSignal} */
function newSession() {
  session.abort();
  session = new AbortController();
  return session.signal;
}

const brand = () => el('span', 'brand', el('img', {src: 'icon.svg', alt: ''}), 'Glassroom');

const noRuns = el('div', 'empty', el('h1', '', 'No runs yet'),
  el('p', '', 'Start one in your project’s folder, and it appears here:'), el('p', 'card', code('glassroom run -- bash')),
  el('p', '', 'For a coding agent:'), el('p', 'card', code('glassroom run --use claude -- claude')),
  el('p', 'dim', 'With ', code('glassroom serve'), ', create a sandbox through an E2B SDK.'));

const noAnswer = el('p', {className: 'no-answer notice bad', role: 'alert', hidden: true},
  'Glassroom does not answer, so this page is out of date. If you stopped it, start ', code('glassroom ui'), ' or ', code('serve'),
  ' again and open the link that it prints.');

/** @param {string} problem */
function signIn(problem) {
  newSession();
  forgetToken();
  document.title = 'Glassroom';
  const input = el('input', {type: 'password', required: true, autocomplete: 'off'});
  const form = el('form', 'sign-in card', el('h1', '', brand()),
    el('p', '', 'Open the link that ', el('code', '', 'glassroom ui'), ' or ', el('code', '', 'glassroom serve'), ' printed, or paste it here.'),
    el('label', '', 'Link, token or API key', input),
    el('p', {className: 'notice bad', role: 'alert'}, problem),
    el('button', 'primary', 'Open'));
  form.onsubmit = event => {
    event.preventDefault();
    setToken(input.value.trim().replace(/^.*#token=/, ''));
    start();
  };
  fill(document.body, el('main', '', form));
  input.focus();
}

function themeButton() {
  const root = document.documentElement;
  const dark = () => (root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches);
  const onclick = () => localStorage.setItem('glassroom.theme', (root.dataset.theme = dark() ? 'light' : 'dark'));
  return el('button', {className: 'quiet', onclick}, 'Theme');
}

/** @param {AbortSignal} signal @param {boolean} decides */
function dashboard(signal, decides) {
  const main = el('main', {tabIndex: -1});
  const approvalsLink = el('a', {className: 'button quiet', href: '#/approvals'}, 'Approvals');
  const runs = runList(signal, () => location.hash || route());
  const approvals = approvalsView(signal, decides, waiting => {
    approvalsLink.classList.toggle('waiting', waiting > 0);
    fill(approvalsLink, waiting ? `${waiting} waiting for approval` : 'Approvals');
    document.title = waiting ? `(${waiting}) Glassroom` : 'Glassroom';
  });
  let page = new AbortController();
  /** @type {ReturnType<typeof runView> | undefined} */
  let shown;

  function route() {
    const [, id = runs.first(), tab = tabs[0]] = location.hash.match(/^#\/runs\/(\w+)(?:\/(\w+))?$/) ?? [];
    const wanted = location.hash === '#/approvals' ? undefined : id;
    if (!wanted || wanted !== shown?.id) {
      page.abort();
      page = new AbortController();
      shown = wanted ? runView(AbortSignal.any([signal, page.signal]), wanted, decides) : undefined;
      if (shown) fill(main, shown.element);
      else if (location.hash === '#/approvals') fill(main, approvals.open());
      else if (runs.allFiltered()) fill(main);
      else if (!noRuns.isConnected) fill(main, noRuns);
    }
    if (wanted && !location.hash) history.replaceState(null, '', `#/runs/${wanted}`);
    shown?.open(tab);
    runs.select(wanted);
  }

  /** @type {Record<string, () => unknown>} */
  const keys = {
    j: () => runs.step(1),
    k: () => runs.step(-1),
    a: () => approvalsLink.click(),
    '/': () => (main.querySelector('section:not([hidden]) input[type=search]') ?? runs.element.querySelector('input'))?.focus(),
  };
  tabs.forEach((tab, i) => (keys[i + 1] = () => shown && location.assign(`#/runs/${shown.id}/${tab}`)));
  addEventListener('keydown', event => {
    if (document.querySelector('dialog[open]')) return;
    if (event.target instanceof HTMLInputElement && event.target.type === 'search' || event.target instanceof HTMLSelectElement) {
      if (event.key === 'Escape') main.focus();
    } else if (!event.ctrlKey && !event.metaKey && !event.altKey && Object.hasOwn(keys, event.key)) {
      event.preventDefault();
      keys[event.key]();
    }
  }, {signal});
  addEventListener('hashchange', route, {signal});

  fill(document.body,
    el('header', '', el('button', {className: 'skip', onclick: () => main.focus()}, 'Skip to content'), brand(),
      el('span', {role: 'status'}, approvalsLink), themeButton(), el('button', {className: 'quiet', onclick: () => signIn('')}, 'Sign out')),
    noAnswer, runs.element, main);
  if (location.hash) route();
}

function start() {
  if (!hasToken()) return signIn('');
  const signal = newSession();
  const problem = alertBox();
  fill(document.body, el('main', '', noAnswer, problem.element));
  poll(signal, 2000, problem.say, async () => {
    /** @type {{decides: boolean}} */
    const access = await get('/access', signal);
    dashboard(signal, access.decides);
    return false;
  });
}

document.documentElement.dataset.theme = localStorage.getItem('glassroom.theme') ?? '';
addEventListener('unauthorized', () => signIn('That token is not valid. The link changes each time Glassroom starts.'));
addEventListener('no-answer', () => (noAnswer.hidden = false));
addEventListener('answer', () => (noAnswer.hidden = true));
ignoreDoubleClicks();
addEventListener('hashchange', () => takeToken() && start());
takeToken();
start();
