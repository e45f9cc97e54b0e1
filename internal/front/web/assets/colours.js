// Syntax colours. A worker finds them, so that no file can hang the page, and it answers only
// with names and lengths: the text on the page is always the patch's own.

import {el, fill} from './dom.js';

/** @typedef {[colour: string, length: number][]} Runs the parts of one line */
/** @typedef {{sign: string, text: string, element: HTMLElement}} Line */

const patience = 5000, mostFailures = 3, mostText = 256 << 10, mostRuns = 500;

/** @type {[language: string, names: RegExp][]} */
const languages = [
  ['docker', /(^|[/.])(Dockerfile|Containerfile)(\.\w+)?$/i], ['makefile', /(^|\/)(GNU)?makefile$|\.mk$/i],
  ['go-module', /(^|\/)go\.(mod|work)$/], ['go', /\.go$/], ['python', /\.py[iw]?$/], ['rust', /\.rs$/],
  ['javascript', /\.[cm]?js$/], ['jsx', /\.jsx$/], ['typescript', /\.[cm]?ts$/], ['tsx', /\.tsx$/],
  ['ruby', /\.(rb|rake|gemspec)$|(^|\/)(Gem|Rake)file$/], ['c', /\.[ch]$/], ['cpp', /\.(cc|cpp|cxx|hh|hpp)$/], ['csharp', /\.cs$/],
  ['java', /\.java$/], ['kotlin', /\.kts?$/], ['swift', /\.swift$/], ['php', /\.php$/], ['lua', /\.lua$/], ['sql', /\.sql$/],
  ['bash', /\.(sh|bash|zsh|envrc|bashrc|zshrc|profile)$/], ['json', /\.(jsonc?|jsonl|ipynb)$/], ['yaml', /\.ya?ml$/],
  ['toml', /\.toml$|(^|\/)(Cargo|uv|poetry)\.lock$/], ['ini', /\.(ini|cfg|editorconfig|gitconfig)$/], ['markdown', /\.md$/],
  ['markup', /\.(html?|xml|svg|vue|svelte|csproj)$/], ['css', /\.css$/], ['scss', /\.scss$/], ['hcl', /\.(tf|hcl)$/],
  ['protobuf', /\.proto$/], ['graphql', /\.(graphql|gql)$/],
];

const address = 'colours-worker.js';
const trusted = globalThis.trustedTypes?.createPolicy('colours', {createScriptURL: () => address});
/** @type {Worker | undefined} */
let worker;
let failures = 0, queue = Promise.resolve();

/** @param {string} language @param {string[]} texts @returns {Promise<Runs[][] | undefined>} the lines of each text */
function ask(language, texts) {
  const asked = (worker ??= new Worker(trusted?.createScriptURL('') ?? address, {type: 'module'}));
  return new Promise(resolve => {
    let timer = 0;
    asked.onerror = () => {
      clearTimeout(timer);
      asked.terminate();
      worker = undefined;
      failures++;
      resolve(undefined);
    };
    asked.onmessage = ({data}) => {
      clearTimeout(timer);
      if (data === 'begun') timer = setTimeout(asked.onerror, patience);
      else resolve(data);
    };
    asked.postMessage({language, texts});
  });
}

/** @param {Line} line @param {Runs | undefined} runs */
function paint({sign, text, element}, runs) {
  if (!runs?.some(([colour]) => colour) || runs.length > mostRuns) return;
  let at = 0;
  const parts = runs.map(([colour, length]) => ({colour, text: text.slice(at, (at += length))}));
  if (at !== text.length || !parts.every(part => part.text.isWellFormed())) return;
  fill(element, sign, ...parts.map(part => (part.colour ? el('span', `syntax-${part.colour}`, part.text) : part.text)));
}

/**
 * Colours a file's hunks, soon. Each side of a hunk is read as one text.
 * @param {string} name @param {Line[][]} hunks
 */
export function colour(name, hunks) {
  const language = languages.find(([, names]) => names.test(name))?.[0];
  const sides = hunks.flatMap(lines => [lines.filter(line => line.sign !== '+'), lines.filter(line => line.sign !== '-')]);
  const texts = sides.map(lines => lines.map(line => line.text).join('\n'));
  const first = hunks[0]?.[0];
  if (!language || !first || texts.reduce((sum, text) => sum + text.length, 0) > mostText) return;
  queue = queue.then(async () => {
    if (failures >= mostFailures || !first.element.isConnected) return;
    const found = await ask(language, texts);
    if (found) sides.forEach((lines, side) => lines.forEach((line, i) => paint(line, found[side][i])));
  });
}
