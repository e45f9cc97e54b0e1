// The screen of a live run's desktop, to look at only.

import {getPicture, poll} from './api.js';
import {alertBox, el, fill, watcher} from './dom.js';
import {isLive} from './runs.js';

/** @import {Run} from './api.js' */

/**
 * @param {AbortSignal} signal @param {string} id
 * @returns {{element: HTMLElement, update: (run: Run) => void, opened: () => void}}
 */
export function screenView(signal, id) {
  const canvas = el('canvas', {role: 'img', ariaLabel: 'The screen of the run', hidden: true});
  const problem = alertBox(), note = el('p', 'dim'), changed = watcher();
  const element = el('section', 'screen', problem.element, note, canvas);
  let live = true;

  const refresh = poll(signal, 300, problem.say, async () => {
    if (element.hidden || document.hidden) return true; // a picture costs the sandbox time
    const picture = live ? await getPicture(`/runs/${id}/screen`, signal) : undefined;
    const absent = live ? 'No desktop is running.' : 'This run has ended, and its screen is not kept.';
    const text = picture ? `Live, view only · ${picture.width} × ${picture.height} · The sandbox draws all of it.` : absent;
    if (changed(text)) fill(note, text);
    canvas.hidden = !picture;
    if (picture) {
      Object.assign(canvas, {width: picture.width, height: picture.height});
      canvas.getContext('2d')?.drawImage(picture, 0, 0);
      picture.close();
    }
    return true;
  });

  return {element, update: run => void (live = isLive(run)), opened: refresh};
}
