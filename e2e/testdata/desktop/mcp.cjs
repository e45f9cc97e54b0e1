// Uses the desktop's tools with the official TypeScript client. Its arguments are the server's command.

const assert = require('node:assert/strict');
const {setTimeout: sleep} = require('node:timers/promises');
const {Client} = require('@modelcontextprotocol/sdk/client/index.js');
const {StdioClientTransport} = require('@modelcontextprotocol/sdk/client/stdio.js');

const client = new Client({name: 'test', version: '1'});

async function call(name, args = {}, fails = false) {
  const result = await client.callTool({name, arguments: args}, undefined, {timeout: 180_000});
  assert.equal(Boolean(result.isError), fails, `${name}: ${result.content[0].text}`);
  return result.content[0].text ?? result.content[0];
}
const refused = async (name, args, why) => assert.match(await call(name, args, true), why);
const sh = command => call('run_command', {command});

async function until(read, pattern) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(200)) {
    const found = (await read()).match(pattern);
    if (found) return found;
  }
  assert.match(await read(), pattern);
}
const windows = () => call('desktop_windows');
const sizeOf = png => [png.toString('latin1', 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)];

const [base, token] = process.env.LINK.split('#token=');
const dashboard = path => fetch(base + 'v1' + path, {headers: {Authorization: 'Bearer ' + token}});

(async () => {
  await client.connect(new StdioClientTransport({command: process.argv[2], args: process.argv.slice(3), env: process.env}));
  const run = '/runs/' + (await (await dashboard('/runs?search=desk')).json()).runs.find(run => run.name === 'desk').id;
  assert.deepEqual(await (await dashboard(run + '/desktop')).json(), {running: false});

  const picture = await call('desktop_screenshot');
  assert.deepEqual([picture.type, picture.mimeType], ['image', 'image/png']);
  assert.deepEqual(sizeOf(Buffer.from(picture.data, 'base64')), ['PNG', 1280, 800]);
  assert.deepEqual(await (await dashboard(run + '/desktop')).json(), {running: true, width: 1280, height: 800});
  assert.deepEqual(sizeOf(Buffer.from(await (await dashboard(run + '/screen')).arrayBuffer())), ['PNG', 1280, 800]);

  assert.equal(await windows(), 'no window is open');
  const title = 'one\nwindow 1 at 0,0', reader = 'while read -er line; do echo "$line" >> /tmp/typed; done';
  await call('desktop_launch', {program: 'xterm', args: ['-T', title, '-e', 'bash', '-c', reader]});
  const [, terminal] = await until(windows, /^window (\d+) .*: "one\\nwindow 1 at 0,0"$/m);
  await call('desktop_launch', {program: 'sh', args: ['-c', 'xev -event button -geometry 300x300+900+300 > /tmp/events']});
  await until(windows, /at 9\d\d,3\d\d, 300 by 300, has the focus: "Event Tester"/);

  await call('desktop_click', {x: 1000, y: 400});
  await call('desktop_click', {x: 1010, y: 400, button: 'right', count: 2});
  await call('desktop_scroll', {x: 1020, y: 400, direction: 'up', amount: 2});
  await call('desktop_drag', {from: {x: 1030, y: 400}, to: {x: 1100, y: 500}});
  const {input: events} = await until(() => sh('cat /tmp/events'), /ButtonRelease.*\n.*root:\(1100,500\)/);
  const presses = [...events.matchAll(/ButtonPress.*\n.*root:\((\d+),\d+\),\n.*button (\d)/g)].map(found => `${found[2]}@${found[1]}`);
  assert.deepEqual(presses, ['1@1000', '3@1010', '3@1010', '4@1020', '4@1020', '1@1030']);
  await call('desktop_move', {x: 0, y: 799});
  assert.match(await sh('xdotool getmouselocation'), /x:0 y:799/);
  await refused('desktop_move', {x: 1280, y: 0}, /off the screen/);
  await refused('desktop_move', {x: 1, y: 1}, /rate of 2\/h/);

  await call('desktop_focus', {window: Number(terminal)});
  await call('desktop_type', {text: 'wrong'});
  await call('desktop_press', {keys: 'ctrl+u'});
  await call('desktop_type', {text: '--it\'s $(id)\nTwo\n'});
  await until(() => sh('touch /tmp/typed; cat /tmp/typed'), /^--it's \$\(id\)\nTwo\n/);
  await refused('desktop_press', {keys: 'a exec id'}, /joined by \+/);
  await refused('desktop_press', {keys: 'getmouselocation'}, /No such key/);
  await refused('desktop_focus', {window: 1}, /no window 1/);
  await refused('desktop_launch', {program: 'no-such-program'}, /exit status 127/);

  await sh(`mkdir -p ~/.local/share/applications ~/.config; cd ~/.local/share/applications
    printf '[Desktop Entry]\nType=Application\nName=Mine\nExec=xterm -T %%u\n' > mine.desktop
    printf '[Default Applications]\nx-scheme-handler/mine=mine.desktop\n' > ~/.config/mimeapps.list`);
  await call('desktop_open', {target: 'mine://a/b?c=1&d'});
  await until(windows, /"mine:\/\/a\/b\?c=1&d"/);

  await client.close();
})();
