const ownerOf = async (path) => (await files.getInfo(path)).owner

await check('paths', async () => {
  same(await files.write('a/b/note.txt', 'héllo'), { name: 'note.txt', type: 'file', path: '/home/user/a/b/note.txt', metadata: undefined })
  for (const path of ['a/b/note.txt', './a/../a/b/note.txt', '~/a/b/note.txt', '/home/user/a/b/note.txt']) same(await files.read(path), 'héllo')
  const odd = ['sp ace/q"uote.txt', 'ünï/a+b&c=%41?#.txt', '/tmp/semi;colon', 'back\\slash']
  const written = await files.write(odd.map((path) => ({ path, data: path })))
  same(written.map((w) => w.path), odd.map((path) => (path[0] === '/' ? path : `/home/user/${path}`)))
  for (const path of odd) same(await files.read(path), path)
})

await check('empty and binary files, by each kind of upload', async () => {
  for (const data of [Buffer.alloc(0), randomBytes(3 << 20), Buffer.from([0, 255, 13, 10])]) {
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      await files.write('data', new Blob([data]), options)
      assert(data.equals(await files.read('data', { format: 'bytes', gzip: options.gzip })), JSON.stringify(options))
    }
    same((await files.read('data', { format: 'blob' })).size, data.length)
  }
  await files.write('data', new Blob(['stre', 'amed']).stream())
  same(await new Response(await files.read('data', { format: 'stream' })).text(), 'streamed')
  assert.match(await files.read('/proc/meminfo'), /MemTotal/)
})

await check('a user decides the home and the owner', async () => {
  same((await files.write('mine/file', 'x', { user: 'root' })).path, '/root/mine/file')
  await files.write('/app/code/main.py', 'x')
  await files.makeDir('/srv/made', { user: 'root' })
  same(await Promise.all(['/root/mine', '/root/mine/file', '/app', '/app/code/main.py', '/srv/made'].map(ownerOf)), ['root', 'root', 'user', 'user', 'root'])
  same(await sh('echo y >>/app/code/main.py; cat /app/code/main.py'), 'xy')
  await assert.rejects(sh('echo y >>/root/mine/file'), { stderr: /Permission denied/ })
  for (const call of ['read', 'list', 'exists']) await assert.rejects(files[call]('a', { user: 'stranger' }), e2b.AuthenticationError)
})

await check('information', async () => {
  await sh('ln -s a/b/note.txt link; ln -s nowhere dangling; touch -d @1700000000 a/b/note.txt')
  same(await files.getInfo('a/b/note.txt'), {
    name: 'note.txt', type: 'file', path: '/home/user/a/b/note.txt', size: 6, mode: 0o644, permissions: '-rw-r--r--',
    owner: 'user', group: 'user', modifiedTime: new Date(1700000000_000), symlinkTarget: undefined, metadata: undefined,
  })
  const linkTo = (type) => (process.env.SDK === 'old' ? type : 'symlink') // the current one goes by is_symlink
  const [folder, link, dangling] = await Promise.all(['a', 'link', 'dangling'].map((path) => files.getInfo(path)))
  same([folder.type, folder.permissions, link.type, link.symlinkTarget, dangling.symlinkTarget], ['dir', 'drwxr-xr-x', linkTo('file'), '/home/user/a/b/note.txt', 'nowhere'])
  await sh('mkdir links; ln -s ../a links/folder')
  same((await files.list('links', { depth: 2 })).map((e) => [e.name, e.type, e.symlinkTarget]), [['folder', linkTo('dir'), '/home/user/a']])
  same(await Promise.all(['a', 'none', 'link/below'].map((path) => files.exists(path))), [true, false, false])
})

await check('metadata', async () => {
  same((await files.write('tagged', 'x', { metadata: { Author: 'A b', n: '1' } })).metadata, { author: 'A b', n: '1' })
  same((await files.rename('tagged', '/dev/shm/tagged')).metadata, { author: 'A b', n: '1' })
  await files.write('/dev/shm/tagged', 'y', { metadata: { n: '2' }, useOctetStream: true })
  same((await files.list('/dev/shm')).find((e) => e.name === 'tagged').metadata, { n: '2' })
})

await check('folders', async () => {
  same([await files.makeDir('tree/x/y'), await files.makeDir('tree/x/y'), await files.list('tree/x/y')], [true, false, []])
  await files.write([{ path: 'tree/z', data: 'z' }, { path: 'tree/x/y/deep', data: 'd' }])
  const listed = async (path, depth) => (await files.list(path, { depth })).map((e) => `${e.path} ${e.type} ${e.owner}`)
  same(await listed('tree'), ['/home/user/tree/x dir user', '/home/user/tree/z file user'])
  same((await files.rename('tree', '/dev/shm/new/tree')).type, 'dir')
  same(await listed('/dev/shm/new', 3), ['tree dir', 'tree/x dir', 'tree/x/y dir', 'tree/z file'].map((e) => `/dev/shm/new/${e} user`))
  same([await files.exists('tree'), await files.read('/dev/shm/new/tree/x/y/deep')], [false, 'd'])
  await files.remove('/dev/shm/new')
  await files.remove('/dev/shm/new')
  same(await files.exists('/dev/shm/new'), false)
})

await check('error classes', async () => {
  const watch = (path) => files.watchDir(path, () => {})
  for (const call of [() => files.read('none'), () => files.getInfo('none'), () => files.list('none'), () => files.rename('none', 'b'), () => watch('none')]) {
    await assert.rejects(call, e2b.FileNotFoundError, `${call}`)
  }
  for (const call of [() => files.read('a'), () => files.write('a', 'x'.repeat(2 << 20)), () => files.write('data/below', 'x'), () => files.list('data'),
    () => files.makeDir('data'), () => files.rename('a', 'a/b/c'), () => watch('data')]) {
    await assert.rejects(call, e2b.InvalidArgumentError, `${call}`)
  }
})

await check('watching', async () => {
  await files.makeDir('watched/old')
  const flat = [], deep = []
  const handles = [
    await files.watchDir('watched', (e) => void flat.push(`${e.type} ${e.name}`)),
    await files.watchDir('watched', (e) => void deep.push(e), { recursive: true, includeEntry: true }),
  ]
  const saw = (type, name) => deep.find((e) => e.type === type && e.name === name)
  await files.write('watched/old/file', 'x')
  await files.write('watched/new/file', 'x')
  await until(() => saw('write', 'old/file') && saw('create', 'new/file'))
  same(saw('write', 'old/file').entry.path, '/home/user/watched/old/file')
  await sh('cd watched; echo >a; chmod 600 a; mv a b; rm b')
  await until(() => flat.includes('remove b') && saw('remove', 'b'))
  same([...new Set(flat.filter((e) => !e.endsWith(' new')))], ['create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b'])
  same(saw('remove', 'b').entry, undefined)
  for (const handle of handles) await handle.stop()
  let ended
  const onExit = (error) => void (ended = error)
  await files.watchDir('watched', () => {}, { timeoutMs: 1000, onExit }).catch(onExit) // the deadline may come before the watch
  await until(() => ended instanceof e2b.TimeoutError)
})

await check('signed URLs', async () => {
  const post = (url, ...names) => {
    const body = new FormData()
    for (const name of names) body.append('file', new Blob(['signed']), name)
    return fetch(url, { method: 'POST', body })
  }
  same(await (await post(await box.uploadUrl('up/load'), 'elsewhere')).json(), [{ name: 'load', type: 'file', path: '/home/user/up/load' }])
  same((await post(await box.uploadUrl('up/load'), 'one', 'two')).status, 400)
  same((await post(await box.uploadUrl(undefined, { user: 'root' }), 'named')).status, 200)
  same([await ownerOf('/root/named'), await files.exists('elsewhere'), await files.exists('two')], ['root', false, false])
  const url = await box.downloadUrl('up/load', { useSignatureExpiration: 60 })
  same(await (await fetch(url)).text(), 'signed')
  for (const refused of [url.replace('load', 'other'), `${url}&username=root`, await box.downloadUrl('up/load', { useSignatureExpiration: -10 })]) {
    same((await fetch(refused)).status, 401, refused)
  }
  same((await post(url, 'load')).status, 401)
})
