// Drives the control plane through the E2B SDK. $OTHER_KEY is a second key, with room for one sandbox.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox, AuthenticationError, NotFoundError, RateLimitError, SandboxNotFoundError } from 'e2b'

const list = async (opts) => (await Sandbox.list(opts).nextItems()).map((info) => info.sandboxId)
const endOf = async (sandbox) => +(await sandbox.getInfo()).endAt
// The server reads its clock at some moment during the call, and may round to a second.
const endsAfter = async (sandbox, timeoutMs, call) => {
  const before = Date.now()
  await call()
  const [after, from] = [Date.now(), (await endOf(sandbox)) - timeoutMs]
  assert.ok(before - 1000 <= from && from <= after + 1000, `it counts from ${from}, and the call lasted from ${before} to ${after}`)
}

const awkward = { 'a b&c=d': '100% + é/&=', round: process.env.SDK }
const first = await Sandbox.create({ metadata: awkward, envs: { GREETING: 'hello' }, timeoutMs: 600_000 })
const between = new Date()
const second = await Sandbox.create('code-interpreter-v1', { metadata: { round: process.env.SDK } })
const [a, b] = [first.sandboxId, second.sandboxId]

// What a sandbox is told, and what is told of it.
assert.equal((await first.commands.run('echo $GREETING $E2B_SANDBOX_ID $(whoami) $(sudo whoami)')).stdout, `hello ${a} user root\n`)
assert.equal((await second.commands.run('echo "[$GREETING]"')).stdout, '[]\n')
const info = await first.getInfo()
assert.deepEqual([info.sandboxId, info.templateId, info.state, info.metadata, info.memoryMB], [a, 'base', 'running', awkward, 512])
assert.deepEqual(info.lifecycle, { onTimeout: 'kill', autoResume: false })

// Lists.
assert.deepEqual(await list(), [b, a])
assert.deepEqual(await list({ order: 'asc' }), [a, b])
assert.deepEqual(await list({ query: { metadata: awkward } }), [a])
assert.deepEqual(await list({ query: { metadata: { round: 'another' } } }), [])
assert.deepEqual(await list({ query: { state: ['paused'] } }), [])
assert.deepEqual(await list({ query: { state: ['paused', 'running'], template: 'code-interpreter-v1' } }), [b])
assert.deepEqual(await list({ query: { startedAfter: between } }), [b])
const pages = []
for (const pager = Sandbox.list({ limit: 1 }); pager.hasNext; ) pages.push((await pager.nextItems()).map((info) => info.sandboxId))
assert.deepEqual(pages, [[b], [a]])

// connect only lengthens a timeout; setTimeout also shortens it; the policy bounds both.
const firstEnd = await endOf(first)
const again = await Sandbox.connect(a, { timeoutMs: 100_000 })
assert.equal(await again.isRunning(), true)
assert.equal(await endOf(first), firstEnd)
await endsAfter(first, 100_000, () => first.setTimeout(100_000))
await endsAfter(first, 900_000, () => first.connect({ timeoutMs: 900_000 }))
await assert.rejects(first.setTimeout(7_200_000), /403.*limits\.time/)
await assert.rejects(Sandbox.create({ timeoutMs: 7_200_000 }), /403.*limits\.time/)

// Metrics.
await first.commands.run('head -c 8000000 /dev/zero > big')
const metric = (await first.getMetrics()).at(-1)
assert.ok(metric.memUsed > 1 << 20 && metric.memTotal === 512 << 20 && metric.cpuCount >= 1, JSON.stringify(metric))
assert.ok(metric.diskUsed >= 8_000_000 && metric.diskUsed < metric.diskTotal, JSON.stringify(metric))
assert.deepEqual(await first.getMetrics({ end: new Date(Date.now() - 3_600_000) }), [])

// Signed URLs.
const form = new FormData()
form.append('file', new Blob(['signed']), 'elsewhere.txt')
assert.equal((await fetch(await first.uploadUrl('a b+c.txt'), { method: 'POST', body: form })).status, 200)
assert.equal(await first.files.exists('elsewhere.txt'), false)
const link = await first.downloadUrl('a b+c.txt', { useSignatureExpiration: 60 })
assert.equal(await (await fetch(link)).text(), 'signed')
assert.equal((await fetch(await second.downloadUrl('a b+c.txt'))).status, 404)
assert.equal((await fetch(await first.downloadUrl('a b+c.txt', { useSignatureExpiration: -60 }))).status, 401)
assert.equal((await fetch(link + '&username=root')).status, 401)
assert.equal((await fetch(link, { method: 'POST', body: form })).status, 401)

// Network options.
await first.updateNetwork({ allowOut: ['ok.test'], denyOut: ['0.0.0.0/0'] })
assert.deepEqual((await first.getInfo()).network.allowOut, ['ok.test'])
await assert.rejects(first.updateNetwork({ allowOut: ['no.test'] }), /403.*no\.test/)
await assert.rejects(Sandbox.create({ network: { allowOut: ['no.test'] } }), /403.*no\.test/)

// Another key sees none of it, and has its own quota.
const other = { apiKey: process.env.OTHER_KEY, retries: 0 }
assert.deepEqual(await list(other), [])
await assert.rejects(Sandbox.connect(a, other), SandboxNotFoundError)
assert.equal(await Sandbox.kill(a, other), false)
const theirs = await Sandbox.create(other)
await assert.rejects(Sandbox.create(other), RateLimitError)
assert.equal(await theirs.kill(), true)
await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), AuthenticationError)

// What we lack names the alternative.
await assert.rejects(Sandbox.create('missing'), /404.*glassroom template create/)
await assert.rejects(Sandbox.create({ iam: { tokens: { a: { audience: 'a', tokenType: 'JWT-SVID' } } } }), /501.*network.rules/)

// Endings.
assert.equal(await first.kill(), true)
assert.equal(await first.kill(), false)
assert.equal(await first.isRunning(), false)
await assert.rejects(first.getInfo(), NotFoundError)
await assert.rejects(first.commands.run('true'), /not found|not running/)
await second.setTimeout(1000)
while (await second.isRunning()) await sleep(100)
assert.deepEqual(await list(), [])
