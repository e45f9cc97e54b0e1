// The worker of colours.js. It has neither the page nor the token.

/** @import {Runs} from './colours.js' */
/** @typedef {string | {type: string, alias?: string | string[], content: Token | Token[]}} Token as Prism has it */

/** @type {Record<string, string[]>} Prism's names, under those of style.css */
const palette = {
  comment: ['comment', 'prolog', 'doctype', 'cdata'],
  keyword: ['keyword', 'atrule', 'important', 'directive', 'title'],
  string: ['string', 'char', 'regex', 'attr-value', 'url', 'code-snippet'],
  constant: ['number', 'boolean', 'constant', 'symbol', 'builtin', 'variable', 'null'],
  name: ['function', 'class-name', 'annotation', 'decorator'],
  key: ['key', 'property', 'tag', 'selector', 'attr-name', 'section', 'table'],
  '': ['interpolation', 'script', 'style'],
};
const colourOf = new Map(Object.entries(palette).flatMap(([colour, names]) => names.map(name => [name, colour])));

/** @param {Token | Token[]} token @param {string} colour that of what is around it @param {Runs[]} lines to add to */
function flatten(token, colour, lines) {
  if (Array.isArray(token)) {
    for (const part of token) flatten(part, colour, lines);
  } else if (typeof token === 'string') {
    token.split('\n').forEach((text, i) => {
      if (i > 0) lines.push([]);
      const runs = lines[lines.length - 1], last = runs.at(-1);
      if (last?.[0] === colour) last[1] += text.length;
      else if (text) runs.push([colour, text.length]);
    });
  } else {
    const known = [token.type, token.alias ?? []].flat().find(name => colourOf.has(name));
    flatten(token.content, colourOf.get(known) ?? colour, lines);
  }
}

self.Prism = {disableWorkerMessageHandler: true};
const loaded = import('./prism.js');

self.onmessage = (/** @type {MessageEvent<{language: string, texts: string[]}>} */ {data}) => loaded.then(() => {
  postMessage('begun');
  postMessage(data.texts.map(text => {
    /** @type {Runs[]} */
    const lines = [[]];
    flatten(self.Prism.tokenize(text, self.Prism.languages[data.language]), '', lines);
    return lines;
  }));
}).catch(reportError);
