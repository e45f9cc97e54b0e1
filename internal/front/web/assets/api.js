// Calls /glassroom/v1. The types follow openapi.yaml.

/**
 * @typedef {{id: string, name?: string, sandbox?: string, owner?: string, command: string, folder?: string, level?: string, isolation: string,
 *   emulated?: boolean, image?: string, started: string, ended?: string, state: string, status: string, exit?: number, reason?: string,
 *   limits?: {name: string, value: string}[], changes: {state?: string, files?: number, deleted?: number},
 *   blocked: number, alerts: number, contained: boolean, sealed: boolean}} Run
 * @typedef {{time: string, kind: string, text: string, short?: string, target?: string, verdict?: string, rule?: string}} RunEvent
 * @typedef {{events: RunEvent[], next: number, skipped: number, done: boolean, damaged: boolean}} EventPage
 * @typedef {{host: string, ports: number[], rules: string[], lookups: number, connections: number, requests: number,
 *   blocked: number, sent: number, received: number, last: string, reason?: string, allowable?: string[], warning?: string,
 *   granted?: string[]}} Host
 * @typedef {{time: string, cpu_ms?: number, memory?: number, usd?: number, tokens?: number}} Point
 * @typedef {{blocked: number, alerts: number, hosts: Host[], hosts_cut: boolean, samples: Point[], spend: Point[]}} Activity
 * @typedef {{changed: number, deleted: number, held: number, repos: number}} Summary
 * @typedef {{path: string, status: string, from?: string, kind?: string, old_mode?: string, new_mode?: string,
 *   lines_added: number, lines_removed: number, flagged?: string, held?: string, conflict?: string, refused?: string,
 *   merged?: string, waits?: string, text: string, cut: boolean}} Change
 * @typedef {{name: string, old?: string, new?: string, commits?: {id: string, subject: string}[], count?: number,
 *   rewritten?: boolean, replayed?: boolean, dropped?: string[], conflict?: string, held?: string, refused?: string}} Ref
 * @typedef {{path: string, new?: boolean, refs?: Ref[], staged: number, notes?: string[], held?: string, refused?: string,
 *   held_index?: string, left_alone?: Notice[], text: string, cut: boolean}} Repo
 * @typedef {{path: string, added: number, changed: number, deleted: number, flagged: number}} Fold
 * @typedef {{summary: Summary, changes: Change[], ignored?: Fold[], repos?: Repo[], omitted: number, final: boolean, note?: string,
 *   notes?: Notice[], digests?: string[], applies: number, last_apply?: {id: string, time: string, report?: Applied},
 *   conflicts?: Notice[]}} Diff
 * @typedef {{restored: number, kept?: string[], edited?: string[]}} Undone
 * @typedef {{number: number, time: string, paths?: string[], changed: number}} Checkpoint
 * @typedef {{path: string, why: string, beside?: string, markable?: boolean}} Notice
 * @typedef {{applied: Summary, conflicts?: Notice[], held?: Notice[], refused?: Notice[], flagged?: Notice[], skipped?: Notice[],
 *   merged?: Notice[], waiting?: Notice[], finish?: {dir: string, command: string, after?: string}[]}} Applied
 * @typedef {{id: string, run: string, rule: string, scope: string, expires: string}} Held
 * @typedef {Held & {lines: string[], run_name?: string, folder?: string}} HeldRequest
 * @typedef {{running: boolean, width?: number, height?: number}} Desktop
 * @typedef {{outcome: string, reason?: string}} Outcome
 */

// Session storage belongs to one origin and one tab, and is never sent anywhere.
const tokenKey = 'glassroom.token';

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {string} token */
export const setToken = token => sessionStorage.setItem(tokenKey, token);

export const forgetToken = () => sessionStorage.removeItem(tokenKey);

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

class NoAnswer extends Error {}

/** @param {unknown} error @returns {string} */
export function explain(error) {
  if (error instanceof NoAnswer) return 'Glassroom does not answer. It may have been stopped.';
  return error instanceof Refusal ? error.message : `The page has a fault, which a reload may clear: ${error}`;
}

/** Fails for a request that broke off. The frame says so once, for the whole page. @param {AbortSignal | null} [signal] @returns {never} */
function brokeOff(signal) {
  signal?.throwIfAborted();
  dispatchEvent(new Event('no-answer'));
  throw new NoAnswer();
}

/** @param {string} path @param {RequestInit} options @returns {Promise<Response>} */
async function send(path, options) {
  const headers = {Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem(tokenKey) ?? '')}`, 'Content-Type': 'application/json'};
  const response = await fetch('v1' + path, {...options, headers, credentials: 'omit', redirect: 'error'})
    .catch(() => brokeOff(options.signal));
  dispatchEvent(new Event('answer'));
  if (response.ok) return response;
  const {message} = await response.json().catch(() => ({message: `The server answered ${response.status}.`}));
  if (response.status === 401) dispatchEvent(new Event('unauthorized'));
  throw new Refusal(response.status, message);
}

/** @template T @param {string} path @param {AbortSignal} signal @returns {Promise<T>} */
export const get = async (path, signal) => (await send(path, {signal})).json().catch(() => brokeOff(signal));

/** @param {string} path @param {AbortSignal} signal @returns {Promise<ImageBitmap | undefined>} nothing if there is no picture */
export async function getPicture(path, signal) {
  const response = await send(path, {signal});
  return response.status === 204 ? undefined : createImageBitmap(await response.blob().catch(() => brokeOff(signal)));
}

/** @param {string} path @param {object} body @returns {Promise<Response>} */
export const post = (path, body) => send(path, {method: 'POST', body: JSON.stringify(body)});

/**
 * Saves a reply as a file.
 * @param {string} path @param {string} name
 */
export async function download(path, name) {
  const bytes = await (await send(path, {})).arrayBuffer();
  const href = URL.createObjectURL(new Blob([bytes], {type: 'application/octet-stream'}));
  Object.assign(document.createElement('a'), {href, download: name}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/**
 * Calls step until it returns false or the signal aborts. report gets each
 * failure's explanation, and '' after each success.
 * @param {AbortSignal} signal
 * @param {number | (() => number)} every milliseconds; more after a slow step, and in a hidden tab
 * @param {(problem: string) => void} report
 * @param {() => Promise<boolean>} step
 * @returns {() => void} has the next call come at once
 */
export function poll(signal, every, report, step) {
  let wake = () => {};
  const onVisible = () => document.hidden || wake();
  async function loop() {
    for (let again = true; again && !signal.aborted;) {
      const woken = new Promise(resolve => (wake = () => resolve(undefined))), began = performance.now();
      try {
        again = await step();
        report('');
      } catch (error) {
        if (!signal.aborted) report(error instanceof NoAnswer ? '' : explain(error));
      }
      // The server shares its machine with the run, so a costly step gets at most a quarter of the time.
      const pause = Math.max(typeof every === 'number' ? every : every(), Math.min(30000, 3 * (performance.now() - began)));
      await Promise.race([woken, new Promise(resolve => setTimeout(resolve, document.hidden ? 5 * pause : pause))]);
    }
    document.removeEventListener('visibilitychange', onVisible);
  }
  document.addEventListener('visibilitychange', onVisible);
  loop();
  return () => wake();
}
