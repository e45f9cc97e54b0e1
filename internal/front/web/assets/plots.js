// Plots of CPU, memory and spend over a run's life.

import {el, fill} from './dom.js';
import {count, dollars, size, span} from './format.js';
import {isLive} from './runs.js';

/** @import {Activity, Point, Run} from './api.js' */
/** @typedef {{from: number, to: number, value: number}} Step times are milliseconds into the run */

const width = 300, height = 50;

/** @param {string} tag @param {Record<string, string>} attributes @returns {SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * @param {string} name
 * @param {Step[]} steps
 * @param {number} length of the run
 * @param {(value: number) => string} word
 * @param {string} note beside the name
 * @param {string} none in place of a plot with no steps
 * @returns {HTMLElement}
 */
function plot(name, steps, length, word, note, none) {
  const className = 'plot card ' + name.toLowerCase();
  if (!steps.length) return el('figure', className, el('figcaption', '', el('span', '', name)), el('p', 'dim', none));
  const top = Math.max(...steps.map(step => step.value));
  const x = (/** @type {number} */ time) => ((time / length) * width).toFixed(1);
  const y = (/** @type {number} */ value) => (height - 1 - (value / (top || 1)) * (height - 4)).toFixed(1);
  const line = `M${x(steps[0].from)} ${y(steps[0].value)}` + steps.map(step => `V${y(step.value)}H${x(step.to)}`).join('');
  const svg = shape('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${name} over ${span(length)}, at most ${word(top)}`});
  svg.append(shape('path', {class: 'area', d: `${line}V${height}H${x(steps[0].from)}Z`}), shape('path', {class: 'line', d: line}));
  const reading = el('strong', '', word(top)), detail = el('span', 'dim', note);
  svg.onpointermove = event => {
    const time = (event.offsetX / svg.clientWidth) * length;
    fill(reading, word((steps.find(step => time <= step.to) ?? steps[steps.length - 1]).value));
    fill(detail, `at ${span(time)}`);
  };
  svg.onpointerleave = () => [fill(reading, word(top)), fill(detail, note)];
  return el('figure', className, el('figcaption', '', el('span', '', name), detail, reading), svg,
    el('div', 'row dim axis', el('span', '', '0'), el('span', '', span(length))));
}

/** @param {Run} run @param {Activity} activity @returns {HTMLElement[]} */
export function plots(run, {samples, spend}) {
  const at = (/** @type {Point | undefined} */ point) => (point ? Math.max(0, Date.parse(point.time) - Date.parse(run.started)) : 0);
  const end = run.ended ? Date.parse(run.ended) : isLive(run) ? Date.now() : 0;
  const length = Math.max(1, end - Date.parse(run.started), at(samples.at(-1)), at(spend.at(-1)));
  // A sample speaks for the time since the one before it; a cost, until the next.
  const memory = samples.map((point, i) => ({from: at(samples[i - 1]), to: at(point), value: point.memory ?? 0}));
  const cpu = memory.map(({from, to}, i) => ({from, to, value: Math.max(0, (samples[i].cpu_ms ?? 0) - (samples[i - 1]?.cpu_ms ?? 0)) / Math.max(1000, to - from)}));
  const cost = spend.map((point, i) => ({from: at(point), to: spend[i + 1] ? at(spend[i + 1]) : length, value: point.usd ?? 0}));
  if (cost.length) cost.unshift({from: 0, to: cost[0].from, value: 0});
  const unsampled = isLive(run) ? 'The first sample comes after 10 s.' : 'No sample was recorded.';
  return [
    plot('CPU', cpu, length, cores => `${cores.toFixed(2)} cores`, 'peak', unsampled),
    plot('Memory', memory, length, size, 'peak', unsampled),
    plot('Spend', cost, length, dollars, count(spend.at(-1)?.tokens ?? 0, 'token'), 'No metered calls.'),
  ];
}
