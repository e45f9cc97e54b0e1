// Uses a volume's files through the E2B SDK.
import assert from 'node:assert/strict'
import { Volume, VolumeError, VolumePathNotFoundError } from 'e2b'

const volume = await Volume.create(`content-${process.env.SDK}`)
const brief = ({ name, path, type, mode, uid, gid }) => [name, path, type, mode.toString(8), uid, gid].join(' ')
const paths = async (path, options) => (await volume.list(path, options)).map((entry) => entry.path)
const refused = (call, message) => assert.rejects(call, (error) => error instanceof VolumeError && message.test(error.message))

assert.deepEqual(await paths('/'), [])
const note = await volume.writeFile('/é ü+&.txt', 'text')
assert.equal(brief(note), 'é ü+&.txt /é ü+&.txt file 644 1000 1000')
assert.equal(note.size, 4)
for (const time of [note.atime, note.mtime, note.ctime]) assert.ok(Math.abs(Date.now() - time) < 600_000, time)
assert.deepEqual(await volume.getInfo(note.path), note)
await refused(volume.writeFile(note.path, 'other'), /exists/)
await refused(volume.writeFile(note.path, 'other', { force: false }), /exists/)
assert.equal(await volume.readFile(note.path), 'text')
await volume.writeFile(note.path, '', { force: true })
assert.equal(await volume.readFile(note.path), '')
assert.equal(brief(await volume.updateMetadata(note.path, { uid: 1001, mode: 0o755 })), 'é ü+&.txt /é ü+&.txt file 755 1001 1000')
await volume.remove(note.path)

assert.equal(brief(await volume.makeDir('/a/b', { force: true, uid: 5, gid: 6, mode: 0o750 })), 'b /a/b directory 750 5 6')
await volume.makeDir('/a/b', { force: true })
await refused(volume.makeDir('/a/b'), /exists/)
const bytes = Uint8Array.from({ length: 3_000_000 }, (_, i) => i % 251)
const big = await volume.writeFile('a/b/c/big', bytes.buffer, { force: true, uid: 0, gid: 0, mode: 0o444 })
assert.equal(brief(big), 'big /a/b/c/big file 444 0 0')
assert.deepEqual(await volume.readFile('/a/b/c/big', { format: 'bytes' }), bytes)
await volume.writeFile('/a/copy', await volume.readFile('/a/b/c/big', { format: 'stream' }))
assert.deepEqual(new Uint8Array(await (await volume.readFile('/a/copy', { format: 'blob' })).arrayBuffer()), bytes)
await refused(volume.writeFile('/too-big', new Blob([new Uint8Array(40_000_000)])), /quota/)

assert.deepEqual(await paths('/'), ['/a'])
assert.deepEqual(await paths('/a', { depth: 2 }), ['/a/b', '/a/b/c', '/a/copy'])
await volume.remove('/a')
assert.equal(await volume.exists('/a'), false)
for (const call of [
  () => volume.getInfo('/a'), () => volume.list('/a'), () => volume.remove('/a'), () => volume.updateMetadata('/a', { mode: 0o600 }),
  () => volume.readFile('/a'), () => volume.readFile('/a', { format: 'stream' }),
  () => volume.makeDir('/a/b'), () => volume.writeFile('/a/b', ''),
]) {
  await assert.rejects(call, VolumePathNotFoundError)
}
