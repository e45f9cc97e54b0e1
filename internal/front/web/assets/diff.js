// Draws one changed file, and the changes to one repository.

import {badge, code, el, fill} from './dom.js';
import {count} from './format.js';

/** @import {Change, Ref, Repo} from './api.js' */

const mostLines = 20000;

/** @param {string} tone @param {string} label @param {string | undefined} why @returns {HTMLElement | undefined} */
const warning = (tone, label, why) => (why ? el('p', 'notice ' + tone, el('strong', '', label + ': '), why) : undefined);

/** @param {string[]} lines of a patch @param {boolean} [named] keeps the line that names each file @returns {HTMLElement} */
function hunks(lines, named) {
  const body = el('div', 'patch');
  let old = 0, now = 0, inHunk = false;
  for (const line of lines) {
    // Every line of a file has a sign before it, so none can pass for a header.
    const start = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    inHunk = Boolean(start) || inHunk && !/^(diff|#) /.test(line);
    if (start) [old, now] = [Number(start[1]), Number(start[2])];
    if (!inHunk && /^(diff |--- |\+\+\+ |rename )/.test(line) && !(named && line.startsWith('diff '))) continue;
    const sign = inHunk ? line[0] : '';
    body.append(el('div', sign === '+' ? 'added' : sign === '-' ? 'removed' : sign === ' ' ? '' : 'meta',
      el('i', '', (sign === '-' || sign === ' ') && String(old++)), el('i', '', (sign === '+' || sign === ' ') && String(now++)), el('code', '', line)));
  }
  return body;
}

/**
 * @param {Change} change
 * @param {boolean} open
 * @param {HTMLElement | undefined} action a button for this file alone
 * @param {() => Promise<Change | undefined>} fetchWhole
 * @returns {HTMLElement}
 */
export function fileCard(change, open, action, fetchWhole) {
  const content = el('div', '');
  const modeChanged = change.old_mode && change.new_mode && change.old_mode !== change.new_mode;
  const card = el('details', {className: 'file card', open},
    el('summary', '', badge(change.status, change.status),
      code((change.from ? change.from + ' → ' : '') + change.path + (change.kind === 'folder' ? '/' : '')),
      change.kind === 'link' && badge('', 'link'), modeChanged && badge('', `${change.old_mode} → ${change.new_mode}`),
      change.held && badge('bad', 'held back'), change.conflict && badge('bad', 'conflict'), change.flagged && badge('warn', 'flagged'),
      el('span', 'lines', change.lines_added > 0 && el('ins', '', `+${change.lines_added}`), change.lines_removed > 0 && el('del', '', `−${change.lines_removed}`))),
    warning('bad', 'Refused', change.refused), warning('bad', 'Held back', change.held),
    warning('bad', 'Conflict', change.conflict), warning('warn', 'Flagged', change.flagged),
    warning('good', 'Merges', change.merged), warning('warn', 'Not written', change.waits),
    content, action && el('div', 'toolbar end', action));

  /** @param {Change} shown @param {boolean} whole */
  function draw(shown, whole) {
    const lines = shown.text.split('\n').slice(0, -1);
    const onclick = async () => draw(await fetchWhole() ?? shown, true);
    fill(content, hunks(lines.slice(0, mostLines)), (shown.cut || lines.length > mostLines) && el('p', 'notice warn', 'This is not all of it. ',
      whole ? 'Save the patch to read the rest.' : el('button', {onclick}, 'Show more')));
  }
  card.ontoggle = () => card.open && !content.firstChild && draw(change, false);
  if (open) draw(change, false);
  return card;
}

/** @param {Ref} ref @returns {HTMLElement} */
function refItem(ref) {
  const short = (/** @type {string | undefined} */ value) => (value?.startsWith('ref: ') ? value.slice(5) : value?.slice(0, 7) ?? 'none');
  const commits = ref.commits ?? [], more = (ref.count ?? 0) - commits.length;
  return el('li', '', code(`${ref.name}: ${short(ref.old)} → ${short(ref.new)} `),
    !ref.new && badge('bad', 'deleted'), ref.rewritten && !ref.name.endsWith('HEAD') && badge('bad', 'history rewritten'),
    ref.replayed && badge('info', 'goes on top of yours'), ref.dropped && badge('warn', `${ref.dropped.length} dropped`),
    warning('bad', 'Refused', ref.refused), warning('bad', 'Held back', ref.held), warning('bad', 'Conflict', ref.conflict),
    el('ul', '', ...commits.map(commit => el('li', '', code(`${short(commit.id)} ${commit.subject}`))), more > 0 && el('li', 'dim', `and ${more} more`)));
}

/** @param {Repo} repo @returns {HTMLElement} */
export function repoCard(repo) {
  const refs = repo.refs ?? [], lines = repo.text.split('\n').slice(0, -1);
  return el('details', {className: 'file card', open: true},
    el('summary', '', badge('info', repo.new ? 'new repository' : 'git'), code(repo.path), repo.held && badge('bad', 'held back')),
    warning('bad', 'Refused', repo.refused), warning('bad', 'Held back', repo.held ?? repo.held_index),
    ...(repo.left_alone ?? []).map(n => warning('bad', 'Your checkout is left alone', `${n.why}; the run’s work goes to ${n.beside}`)),
    ...(repo.notes ?? []).slice(0, 1000).map(note => warning('warn', 'Flagged', note)),
    el('ul', '', ...refs.slice(0, 1000).map(refItem), refs.length > 1000 && el('li', 'dim', `and ${refs.length - 1000} more refs; the patch lists them`),
      repo.staged > 0 && el('li', '', `index: ${count(repo.staged, 'path')}`)),
    lines.length > 0 && hunks(lines.slice(0, mostLines), true),
    (repo.cut || lines.length > mostLines) && el('p', 'notice warn', 'These are not all of the commits. Save the patch to read the rest.'));
}
