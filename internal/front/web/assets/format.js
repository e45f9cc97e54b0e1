// Words for numbers and times.

/** @param {number} bytes @returns {string} */
export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return unit ? `${(bytes / 1024 ** unit).toFixed(1)} ${' KMGT'[unit]}iB` : `${Math.round(bytes)} B`;
}

/** @param {number} ms @returns {string} */
export function span(ms) {
  const s = Math.round(ms / 1000);
  if (s < 10) return `${(Math.max(0, ms) / 1000).toFixed(1)}s`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  return `${Math.floor(s / 3600)}h ${Math.floor((s % 3600) / 60)}m`;
}

/** @param {string} time @returns {string} */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  if (minutes < 1) return 'just now';
  if (minutes < 60) return `${minutes}m ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h ago` : `${Math.floor(minutes / 1440)}d ago`;
}

const clockFormat = new Intl.DateTimeFormat('en-GB', {timeStyle: 'medium'});

/** @param {string} time @returns {string} */
export const clock = time => clockFormat.format(new Date(time));

/** @param {number} usd @returns {string} */
export const dollars = usd => '$' + usd.toFixed(usd > 0 && usd < 0.1 ? 4 : 2);

/** @param {number} n @param {string} noun @returns {string} */
export const count = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;
