// Holds a sandbox through a restart of its server, and never connects to it again.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from '@e2b/code-interpreter'

const sandbox = await Sandbox.create({ envs: { KEPT: 'yes' }, metadata: { job: '7' }, network: { allowPublicTraffic: false } })
const visit = (token) => fetch(`${process.env.E2B_SANDBOX_URL}/page`, {
  headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '3000', 'E2B-Traffic-Access-Token': token },
})
await sandbox.files.write('/tmp/site/page', 'hello')
await (await sandbox.commands.run('python3 -m http.server 3000', { cwd: '/tmp/site', background: true, timeoutMs: 0 })).disconnect()
while (!(await visit(sandbox.trafficAccessToken)).ok) await sleep(50)
await sandbox.runCode('x = 20')
const attached = await sandbox.commands.run('read word; echo "got $word"', { background: true, stdin: true, timeoutMs: 0 })
const before = await sandbox.getInfo()

console.log('ready for the restart')
await assert.rejects(attached.wait(), /paused until the server is back/)
while (!(await fetch(`${process.env.E2B_API_URL}/health`).catch(() => ({}))).ok) await sleep(50)

assert.deepEqual(await sandbox.getInfo(), before)
assert.equal((await sandbox.commands.run('echo $KEPT')).stdout, 'yes\n')
assert.equal((await sandbox.runCode('x + 1')).text, '21')
assert.equal(await (await visit(sandbox.trafficAccessToken)).text(), 'hello')
assert.equal((await visit('wrong')).status, 403)
const again = await sandbox.commands.connect(attached.pid)
await sandbox.commands.sendStdin(attached.pid, 'it\n')
assert.equal((await again.wait()).stdout, 'got it\n')
await sandbox.kill()
