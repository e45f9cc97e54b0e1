await check('output and status', async () => {
  const r = await commands.run('echo out; echo err >&2')
  same([r.stdout, r.stderr, r.exitCode, r.error], ['out\n', 'err\n', 0, undefined])
  await assert.rejects(commands.run('echo why >&2; exit 3'), { name: 'CommandExitError', exitCode: 3, stderr: 'why\n', error: 'exit status 3' })
  await assert.rejects(commands.run('no-such-command'), { exitCode: 127 })
  same(await sh(`printf '\\xf0\\x9f'; sleep 0.1; printf '\\x98\\x80'`), '😀')
  same(await sh('seq 300000'), Array.from({ length: 300000 }, (_, i) => i + 1).join('\n'))
})

await check('variables, folders and users', async () => {
  same(await sh('echo $GIVEN, $OWN', { envs: { OWN: 'a "b" $c' } }), 'at create, a "b" $c')
  same(await sh('echo $GIVEN', { envs: { GIVEN: 'later' } }), 'later')
  same(await sh('mkdir sub; whoami; pwd; sudo whoami'), 'user\n/home/user\nroot')
  same(await sh('whoami; pwd', { user: 'root' }), 'root\n/root')
  for (const cwd of ['sub', '~/sub', '/home/user/sub']) same(await sh('pwd', { cwd }), '/home/user/sub')
  await assert.rejects(sh('pwd', { cwd: '/missing' }), e2b.InvalidArgumentError)
  await assert.rejects(sh('pwd', { user: 'stranger' }), e2b.AuthenticationError)
  await assert.rejects(sh('touch /etc/mine'), { stderr: /Permission denied/ })
})

await check('background, list and kill', async () => {
  const job = await commands.run('sleep 91 & sleep 91', { background: true, cwd: '/tmp', envs: { A: 'b' } })
  same(await commands.list(), [{ pid: job.pid, cmd: '/bin/bash', args: ['-l', '-c', 'sleep 91 & sleep 91'], envs: { A: 'b' }, cwd: '/tmp' }])
  same(await job.kill(), true)
  await assert.rejects(job.wait(), { name: 'CommandExitError', exitCode: -1, error: 'signal: killed' })
  same([await commands.list(), await commands.kill(job.pid)], [[], false])
  await until(async () => (await sh('grep -lx sleep /proc/[0-9]*/comm | wc -l')) === '0')
  await assert.rejects(commands.connect(job.pid), e2b.NotFoundError)
  await assert.rejects(commands.sendStdin(job.pid, 'late'), e2b.NotFoundError)
})

await check('a child that is left behind holds nothing up, and lives', async () => {
  same(await sh('(until test -e go; do sleep 0.1; done; echo lost && touch went) & echo left'), 'left')
  await files.write('go', '')
  await until(() => files.exists('went'))
})

await check('stdin', async () => {
  same(await sh('cat'), '')
  const job = await commands.run('wc -c', { background: true, stdin: true })
  for (const data of ['', 'é', 'x'.repeat(1 << 20)]) await commands.sendStdin(job.pid, data)
  await commands.closeStdin(job.pid)
  same((await job.wait()).stdout, `${2 + (1 << 20)}\n`)
  const deaf = await commands.run('sleep 92', { background: true })
  await assert.rejects(commands.sendStdin(deaf.pid, 'a'), { name: 'SandboxError', message: /stdin: true/ })
  await deaf.kill()
})

if (process.env.SDK === 'current') {
  await check('streamed input', async () => {
    const job = await commands.run('cat', { background: true, stdin: true })
    const input = commands.streamInput(job.pid)
    await input.send('first ')
    await until(() => job.stdout === 'first ')
    await input.send(bytes('second'))
    await input.close()
    await job.closeStdin()
    same((await job.wait()).stdout, 'first second')
    const late = commands.streamInput(job.pid)
    await until(() => late.send('a').then(() => false, (error) => error instanceof e2b.NotFoundError))
  })
}

await check('reconnecting', async () => {
  const first = await commands.run('read a; echo got $a', { background: true, stdin: true })
  await first.disconnect()
  const again = await e2b.Sandbox.connect(box.sandboxId)
  const followers = [await again.commands.connect(first.pid), await commands.connect(first.pid)]
  await commands.sendStdin(first.pid, 'it\n')
  for (const follower of followers) same((await follower.wait()).stdout, 'got it\n')
})

await check('a deadline kills, unless it is only a follower’s', async () => {
  await assert.rejects(sh('sleep 93', { timeoutMs: 300 }), e2b.TimeoutError)
  await until(async () => !(await commands.list()).some((p) => p.args.includes('sleep 93')))
  const job = await commands.run('sleep 94', { background: true, timeoutMs: 0 })
  await assert.rejects(commands.connect(job.pid, { timeoutMs: 300 }).then((follower) => follower.wait()), e2b.TimeoutError)
  same(await job.kill(), true)
})

await check('many at once', async () => {
  const numbers = Array.from({ length: 20 }, (_, i) => `${i}`)
  same(await Promise.all(numbers.map((n) => sh(`echo ${n}`))), numbers)
})

await check('terminal', async () => {
  let screen = ''
  const onData = (data) => void (screen += Buffer.from(data))
  let terminal = await pty.create({ cols: 91, rows: 17, cwd: '/tmp', envs: { A: 'b' }, onData })
  const type = async (text, expected) => {
    await pty.sendInput(terminal.pid, bytes(text))
    await until(() => screen.includes(expected))
  }
  await type('echo $(stty size) $TERM $A $PWD $(stat -c %U $(tty)) $(sudo tty | cut -c-8)\n', '17 91 xterm-256color b /tmp user /dev/pts')
  await pty.resize(terminal.pid, { cols: 120, rows: 40 })
  await type('stty size\n', '40 120\r\n')
  await type(`sh -c 'echo $((6*7))nd; exec sleep 95'\n`, '42nd')
  screen = ''
  await type('\x03', '$ ')
  await terminal.disconnect()
  terminal = await pty.connect(terminal.pid, { onData })
  await type('echo status $?\n', 'status 130')
  await pty.sendInput(terminal.pid, bytes('exit 4\n'))
  await assert.rejects(terminal.wait(), { exitCode: 4 })

  terminal = await pty.create({ cols: 80, rows: 24, user: 'root', onData })
  await type('echo I am $(whoami)\n', 'I am root')
  same(await pty.kill(terminal.pid), true)
  await assert.rejects(terminal.wait(), e2b.CommandExitError)
  same(await pty.kill(terminal.pid), false)
})

await check('commands and their input outlive a pause', async () => {
  const job = await commands.run('a=kept; read b; echo $a $b', { background: true, stdin: true, timeoutMs: 0 })
  await files.write('saved', 'text', { metadata: { kind: 'note' } })
  await box.pause()
  const resumed = await e2b.Sandbox.connect(box.sandboxId)
  const follower = await resumed.commands.connect(job.pid)
  await resumed.commands.sendStdin(job.pid, 'too\n')
  same((await follower.wait()).stdout, 'kept too\n')
  same((await resumed.commands.run('sudo cat saved; echo " $GIVEN"')).stdout, 'text at create\n')
  same((await resumed.files.getInfo('saved')).metadata, { kind: 'note' })
})
