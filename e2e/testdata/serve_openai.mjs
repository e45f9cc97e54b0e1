// Drives the E2B client of OpenAI's agents SDK, which is in $EXTENSIONS.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { Sandbox } from 'e2b'

fs.mkdirSync('node_modules/@openai')
fs.symlinkSync(process.env.EXTENSIONS, 'node_modules/@openai/agents-extensions')
const { E2BSandboxClient } = await import('@openai/agents-extensions/sandbox/e2b')
const { Manifest } = await import('./node_modules/@openai/agents-extensions/node_modules/@openai/agents-core/dist/sandbox/index.mjs')

for (const workspacePersistence of ['tar', 'snapshot']) {
  const client = new E2BSandboxClient({ workspacePersistence, pauseOnExit: true, timeout: 24 * 3600, exposedPorts: [3000], env: { A: 'given' } })
  const session = await client.create(new Manifest({ entries: { 'notes/a.txt': { type: 'file', content: 'first' } } }))
  const run = async (on, cmd) => await on.execCommand({ cmd })
  assert.match(await run(session, 'echo $A $(cat notes/a.txt)'), /given first/)
  assert.match(await session.execCommand({ cmd: 'test -t 0 && echo on a $((1+1))nd terminal', tty: true, yieldTimeMs: 1000 }), /2nd terminal/)
  assert.match((await session.resolveExposedPort(3000)).host, /^3000-/)

  const saved = await session.persistWorkspace()
  await run(session, 'echo second > notes/a.txt')
  await session.hydrateWorkspace(saved)
  assert.equal(Buffer.from(await session.readFile({ path: 'notes/a.txt' })).toString(), 'first')

  const state = await client.serializeSessionState(session.state)
  await session.close()
  assert.equal((await Sandbox.getInfo(session.state.sandboxId)).state, 'paused')
  const resumed = await client.resume(await client.deserializeSessionState(state))
  assert.equal(resumed.state.sandboxId, session.state.sandboxId)
  assert.match(await run(resumed, 'cat notes/a.txt'), /first/)
  await Sandbox.kill(resumed.state.sandboxId)
}
