// Draws one changed file, and the changes to one repository.

import {colour} from './colours.js';
import {badge, code, el, fill} from './dom.js';
import {count} from './format.js';

/** @import {Change, Ref, Repo} from './api.js' */
/** @import {Line} from './colours.js' */
/** @import {Child} from './dom.js' */

const mostLines = 20000;

/** @param {string} tone @param {string} label @param {string | undefined} why @returns {HTMLElement | undefined} */
const warning = (tone, label, why) => (why ? el('p', 'notice ' + tone, el('strong', '', label + ': '), why) : undefined);

/** @param {string[]} lines of a patch @param {string} [name] of its one file; without it, each file is named @returns {HTMLElement} */
function hunks(lines, name) {
  const body = el('div', 'patch');
  /** @type {{name: string, hunks: Line[][]}[]} */
  const files = [{name: name ?? '', hunks: []}];
  let old = 0, now = 0, inHunk = false;
  for (const line of lines) {
    // Every line of a file has a sign before it, so none can pass for a header.
    const start = line.match(/^@@ -(\d+)\S* \+(\d+)/), heading = !name && line.startsWith('diff ');
    inHunk = Boolean(start) || inHunk && !/^(diff|#) /.test(line);
    if (heading) files.push({name: line.replace(/"$/, ''), hunks: []});
    const file = files[files.length - 1];
    if (start) {
      [old, now] = [Number(start[1]), Number(start[2])];
      file.hunks.push([]);
    }
    if (!inHunk && !heading && /^(diff |--- |\+\+\+ |rename )/.test(line)) continue;
    const sign = inHunk && /^[-+ ]/.test(line) ? line[0] : '';
    const element = el('code', '', heading ? line.replace(/^diff --git a\/(.*) b\/\1$/, '$1') : line);
    if (sign) file.hunks.at(-1)?.push({sign, text: line.slice(1), element});
    body.append(el('div', {'+': 'added', '-': 'removed', ' ': ''}[sign] ?? (heading ? 'meta heading' : 'meta'),
      el('i', '', sign && sign !== '+' && String(old++)), el('i', '', sign && sign !== '-' && String(now++)), element));
  }
  for (const file of files) colour(file.name, file.hunks);
  return body;
}

/** @param {string} text @param {boolean} cut @param {Child} rest what to say if it is @param {string} [name] @returns {HTMLElement} */
export function patchView(text, cut, rest, name) {
  const lines = text.split('\n').slice(0, -1);
  return el('div', '', hunks(lines.slice(0, mostLines), name), (cut || lines.length > mostLines) && el('p', 'notice warn', rest));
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
    const onclick = async () => draw(await fetchWhole() ?? shown, true);
    const more = whole ? 'Save the patch to read the rest.' : el('button', {onclick}, 'Show more');
    fill(content, patchView(shown.text, shown.cut, el('span', '', 'This is not all of it. ', more), shown.path));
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

/** @param {Repo} repo @param {boolean} open @returns {HTMLElement} */
export function repoCard(repo, open) {
  const refs = repo.refs ?? [];
  return el('details', {className: 'file card', open},
    el('summary', '', badge('info', repo.new ? 'new repository' : 'git'), code(repo.path), repo.held && badge('bad', 'held back')),
    warning('bad', 'Refused', repo.refused), warning('bad', 'Held back', repo.held ?? repo.held_index),
    ...(repo.left_alone ?? []).map(n => warning('bad', 'Your checkout is left alone', `${n.why}; the run’s work goes to ${n.beside}`)),
    ...(repo.notes ?? []).slice(0, 1000).map(note => warning('warn', 'Flagged', note)),
    el('ul', '', ...refs.slice(0, 1000).map(refItem), refs.length > 1000 && el('li', 'dim', `and ${refs.length - 1000} more refs; the patch lists them`),
      repo.staged > 0 && el('li', '', `index: ${count(repo.staged, 'path')}`)),
    patchView(repo.text, repo.cut, 'These are not all of the commits. Save the patch to read the rest.'));
}
