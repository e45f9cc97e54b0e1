// Uses a desktop through @e2b/desktop, pauses and resumes it, and leaves it streaming a green page.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

const { Sandbox } = await import(process.env.PACKAGES + '/@e2b/desktop/dist/index.mjs')
const desktop = await Sandbox.create({ resolution: [900, 600], timeoutMs: 900_000 })

async function until(read, pattern) {
  let last
  for (const deadline = Date.now() + 90_000; Date.now() < deadline; await sleep(200)) {
    last = String(await read().catch(error => 'failed: ' + error.message))
    if (pattern.test(last)) return last
  }
  assert.match(last, pattern)
}
const windowOf = application => until(() => desktop.getApplicationWindows(application), /^\d+$/)
const title = async () => desktop.getWindowTitle(await desktop.getCurrentWindowId())

await windowOf('xfdesktop') // create waits for its process only
assert.deepEqual(await desktop.getScreenSize(), { width: 900, height: 600 })
const picture = Buffer.from(await desktop.screenshot())
assert.deepEqual([picture.toString('latin1', 1, 4), picture.readUInt32BE(16), picture.readUInt32BE(20)], ['PNG', 900, 600])

await desktop.commands.run('xev -event button -geometry 300x300+500+200 > events', { background: true, timeoutMs: 0 })
await until(async () => (await desktop.commands.run('xwininfo -name "Event Tester"')).stdout, /IsViewable/)
await desktop.leftClick(600, 300)
await desktop.middleClick(610, 300)
await desktop.rightClick(620, 300)
await desktop.doubleClick(630, 300)
await desktop.scroll('down', 2)
await desktop.drag([640, 310], [700, 400])
assert.deepEqual(await desktop.getCursorPosition(), { x: 700, y: 400 })
const events = await until(() => desktop.files.read('events'), /ButtonRelease.*\n.*root:\(700,400\)/)
const presses = [...events.matchAll(/ButtonPress.*\n.*root:\((\d+),\d+\),\n.*button (\d)/g)].map(found => `${found[2]}@${found[1]}`)
assert.deepEqual(presses, ['1@600', '2@610', '3@620', '1@630', '1@630', '5@630', '5@630', '1@640'])

await desktop.launch('debian-xterm')
const terminal = await windowOf('xterm')
await until(() => desktop.getCurrentWindowId(), new RegExp(`^${terminal}$`))
await desktop.commands.run('xset r off') // as the template has it
await desktop.write('wrong')
await desktop.press(['ctrl', 'u'])
await desktop.write('echo "it\'s $((6 * 7))" > typed', { chunkSize: 25, delayInMs: 10 })
await desktop.press('enter')
await until(() => desktop.files.read('typed'), /^it's 42\n$/)

// A page with a certificate that the browser did not trust would run no script.
const site = host => `https://${host}:${process.env.PORT}/page`
await desktop.open(site('ok.test'))
await until(title, /^secure true - Chromium$/)
await desktop.launch('chromium', site('no.test'))
await until(title, /^no\.test.* - Chromium$/)

await desktop.stream.start()
await desktop.stream.stop()
await until(async () => (await desktop.commands.run('netstat -tln')).stdout, /^(?![^]*:(5900|6080) )/)
await desktop.stream.start({ requireAuth: true })

await desktop.pause()
await desktop.connect({ timeoutMs: 900_000 })
assert.equal(await windowOf('xterm'), terminal)
await desktop.press(['ctrl', 'w'])
await until(title, /^secure true - Chromium$/)
assert.ok((await desktop.screenshot()).length > 1000)

console.log(JSON.stringify({ sandbox: desktop.sandboxId, stream: desktop.stream.getUrl({ authKey: desktop.stream.getAuthKey() }) }))
process.exit() // the SDK stays attached to the stream's command
