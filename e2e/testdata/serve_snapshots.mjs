// Pauses, resumes and copies sandboxes through the E2B SDK. $OTHER_KEY is a second key.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'

const sh = async (sandbox, script) => (await sandbox.commands.run(script)).stdout.trim()
const state = async (sandbox) => (await sandbox.getInfo()).state

const source = await Sandbox.create({ envs: { KEPT: 'yes' }, metadata: { role: 'source' } })
// The count lives only in the memory of this process.
const counter = await source.commands.run('mkfifo in out; n=0; while read _ <in; do echo $((n += 1)) >out; done', { background: true, timeoutMs: 0 })
await counter.disconnect()
const count = async (sandbox) => Number(await sh(sandbox, 'until [ -p out ]; do sleep 0.05; done; echo >in; cat out'))
const counts = async (sandbox) => (await sandbox.commands.list()).some((process) => process.pid === counter.pid)
assert.equal(await count(source), 1)

assert.equal(await source.pause(), true)
assert.equal(await source.pause(), false)
assert.equal(await source.isRunning(), false)
assert.deepEqual((await Sandbox.list({ query: { state: ['paused'] } }).nextItems()).map((info) => info.sandboxId), [source.sandboxId])
await source.connect()
assert.equal(await count(source), 2)

const forks = await source.fork({ count: 2 })
for (const fork of forks) {
  assert.ifError(fork instanceof Error ? fork : null)
  assert.equal(await count(fork), 3)
  assert.equal(await sh(fork, 'echo $KEPT $E2B_SANDBOX_ID'), `yes ${fork.sandboxId}`)
  assert.notEqual(fork.trafficAccessToken, source.trafficAccessToken)
}
assert.equal(await count(source), 3)
await forks[0].kill()

// A pause without memory keeps the files alone.
await forks[1].pause({ keepMemory: false })
await forks[1].connect()
assert.deepEqual([await counts(forks[1]), await forks[1].files.exists('in'), await sh(forks[1], 'echo $KEPT')], [false, true, 'yes'])
await forks[1].pause()
assert.equal(await forks[1].kill(), true)

const { snapshotId, names } = await source.createSnapshot({ name: 'counted' })
assert.deepEqual([snapshotId, names], ['counted:default', ['counted:default']])
assert.deepEqual(await source.listSnapshots().nextItems(), [{ snapshotId, names }])
assert.deepEqual(await forks[0].listSnapshots().nextItems(), [])
await source.kill()
const other = { apiKey: process.env.OTHER_KEY }
assert.deepEqual(await Sandbox.listSnapshots(other).nextItems(), [])
await assert.rejects(Sandbox.create(snapshotId, other), /404/)
assert.equal(await Sandbox.deleteSnapshot(snapshotId, other), false)

const sleeper = await Sandbox.create(snapshotId, { timeoutMs: 1000, lifecycle: { onTimeout: 'pause', autoResume: true } })
assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)
assert.equal(await Sandbox.deleteSnapshot(snapshotId), false)
while ((await state(sleeper)) !== 'paused') await sleep(100)
assert.equal(await count(sleeper), 4)
assert.equal(await state(sleeper), 'running')
await sleeper.kill()
