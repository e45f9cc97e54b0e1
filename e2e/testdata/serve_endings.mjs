// Ends sandboxes in each way, with a client attached. The server's limits.output is a few MiB.
import assert from 'node:assert/strict'
import { Sandbox } from '@e2b/code-interpreter'

async function ends(sandbox, cause, end) {
  const command = await sandbox.commands.run('sleep 999', { background: true, timeoutMs: 0 })
  await Promise.all([assert.rejects(command.wait(), cause), end()])
}

async function staysEnded(sandbox, cause) {
  assert.equal(await sandbox.isRunning(), false)
  await assert.rejects(sandbox.files.list('/'), cause)
  await assert.rejects(sandbox.files.read('/etc/passwd'), cause)
  await assert.rejects(sandbox.runCode('1'), cause)
  // The old SDK drops the text of a refused stream.
  if (process.env.SDK === 'current') await assert.rejects(sandbox.commands.run('true'), cause)
}

const killed = await Sandbox.create()
await ends(killed, /is paused/, () => killed.pause())
await staysEnded(killed, /is paused/)
await killed.connect()
const execution = await killed.runCode('echo go; sleep 999', { language: 'bash', onStdout: () => void killed.kill() })
assert.equal(execution.error.name, 'SandboxStopped')
assert.match(execution.error.value, /killed by its client/)
await staysEnded(killed, /killed by its client/)

const late = await Sandbox.create()
await ends(late, /ended: reached its timeout/, () => late.setTimeout(1000))
await staysEnded(late, /ended: reached its timeout/)

const loud = await Sandbox.create()
await ends(loud, /output limit/, () => assert.rejects(loud.commands.run('head -c 8M /dev/zero'), /output limit/))
await staysEnded(loud, /output limit/)
process.exit(0) // the SDKs leave a minute's timer behind a refused call
