// Uses stored secrets through the E2B SDK. $ORIGIN is a port at which every host answers with the Authorization that it got, reversed and as it is.
import assert from 'node:assert/strict'
import { Sandbox, Secret } from 'e2b'

const name = 'Token-' + process.env.SDK
const created = await Secret.create(name, 'first-made-up', { metadata: { team: 'a' } })
assert.deepEqual([created.name, created.version, created.metadata], [name.toLowerCase(), 1, { team: 'a' }])
assert.deepEqual((await Secret.list().nextItems()).map((secret) => secret.secretId), [created.secretId])

const rules = { 'api.test': [{ transform: { headers: { Authorization: `Bearer ${Secret.fill(name)}` } } }] }
const sandbox = await Sandbox.create({ network: { rules }, envs: { TOKEN: Secret.fill(name) } })
const ask = async (host, flags = '') => (await sandbox.commands.run(`curl -sS ${flags} https://${host}:${process.env.ORIGIN}/`)).stdout
assert.match(await ask('api.test'), /^pu-edam-tsrif reraeB Bearer (?!first)/)
assert.ok((await ask('other.test', '-H "Authorization: $TOKEN"')).endsWith(' ' + Secret.fill(name)))

assert.equal((await Secret.update(name, 'second-made-up')).version, 2)
assert.match(await ask('api.test'), /^pu-edam-dnoces/)
assert.doesNotMatch(JSON.stringify([await sandbox.getInfo(), await Secret.getInfo(name)]), /made-up/)
assert.deepEqual([await Secret.destroy(name), await Secret.destroy(name), await Secret.exists(name)], [true, false, false])
assert.match(await ask('api.test'), /no stored secret has that name/)
await sandbox.kill()
