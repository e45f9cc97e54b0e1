// Mounts volumes through the E2B SDK, in sandboxes of $TEMPLATE. The key's volumes may take 32 MiB.
import assert from 'node:assert/strict'
import { Sandbox, Volume } from 'e2b'

const sh = async (sandbox, script, options) => (await sandbox.commands.run(script, options)).stdout.trim()
const volume = await Volume.create(`mounts-${process.env.SDK}`)
await volume.writeFile('/in/note', 'uploaded', { force: true, uid: 0, gid: 0 })

// The count lives only in the memory of this process, which is saved before it has a volume.
const source = await Sandbox.create(process.env.TEMPLATE)
const counting = `mkfifo /tmp/in /tmp/out; n=0
  while read line </tmp/in; do command eval "$line" 2>/dev/null; echo $((n += 1)) $? >/tmp/out; done`
await (await source.commands.run(counting, { background: true, timeoutMs: 0 })).disconnect()
const tell = (sandbox, line) => sh(sandbox, `until [ -p /tmp/out ]; do sleep 0.05; done; echo '${line}' >/tmp/in; cat /tmp/out`)
assert.equal(await tell(source, 'true'), '1 0')
const { snapshotId } = await source.createSnapshot()
await source.kill()

const first = await Sandbox.create(snapshotId, { volumeMounts: { '/home/user/my/data': volume } })
assert.equal(await tell(first, 'cd ~/my/data/in && exec 7>>note && echo " first" >&7 && touch ../../beside'), '2 0')
const second = await Sandbox.create(process.env.TEMPLATE, { volumeMounts: { '/mnt/data': volume.name } })
await second.files.write('/mnt/data/made/by/daemon', 'daemon')
await sh(second, 'echo root >>/mnt/data/in/note', { user: 'root' })
assert.equal(await volume.readFile('/made/by/daemon'), 'daemon')
assert.equal(await first.files.read('my/data/made/by/daemon'), 'daemon')

await first.pause()
await sh(second, 'echo second >>/mnt/data/in/note')
await first.connect()
const [fork] = await first.fork()
assert.equal(await tell(first, 'echo resumed >&7'), '3 0')
assert.equal(await tell(fork, 'echo fork >>note'), '3 0')
assert.equal(await volume.readFile('/in/note'), 'uploaded first\nroot\nsecond\nresumed\nfork\n')

await volume.writeFile('/big', new ArrayBuffer(20 << 20))
await assert.rejects(sh(second, 'head -c 20000000 /dev/zero | cat >/mnt/data/more'), (error) => /No space left/.test(error.stderr))
await volume.remove('/big')
await sh(second, 'head -c 20000000 /dev/zero >/mnt/data/more')

// What is saved with a volume gives no way into it.
const withVolume = await first.createSnapshot()
const without = await Sandbox.create(withVolume.snapshotId)
assert.equal(await tell(without, 'cat note || echo x >&7'), '4 1')
await Promise.all([first, second, fork, without].map((sandbox) => sandbox.kill()))
assert.equal(await Volume.destroy(volume.volumeId), true)
