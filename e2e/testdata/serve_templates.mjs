// Builds templates through the E2B SDK. $BASE is an image with BusyBox, and $SHARED a template of the operator's.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { Sandbox, Template, BuildError, waitForPort, waitForURL, waitForProcess } from 'e2b'

const name = (base) => `${base}-${process.env.SDK}`
const sh = async (sandbox, command, opts) => (await sandbox.commands.run(command, opts)).stdout.trim()
const build = async (template, alias, opts) => {
  const lines = []
  const info = await Template.build(template, alias, { onBuildLogs: (entry) => lines.push(entry.message), ...opts })
  return { ...info, log: lines.join('\n') }
}
const port = (sandbox, number) =>
  fetch(process.env.E2B_API_URL, { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': number } })

fs.mkdirSync('context/site/deep/empty', { recursive: true })
fs.writeFileSync('context/site/index.html', 'version 1')
fs.writeFileSync('context/site/deep/naïve file.txt', 'deep')
fs.writeFileSync('context/site/ignored.log', '')
fs.writeFileSync('context/.dockerignore', '**/*.log\r\n')
fs.writeFileSync('context/.env', 'CHOSEN=by the client')
fs.writeFileSync('context/tool.sh', '#!/bin/sh\necho tool\n')
for (const file of ['a.json', 'b.json']) fs.writeFileSync('context/' + file, '{}')
fs.symlinkSync('site/index.html', 'context/link')
const start = () => Template({ fileContextPath: 'context' })

const web = () => start().fromImage(process.env.BASE)
  .setEnvs({ PATH: '/opt/tools:$PATH', QUOTED: `it's "as typed" \\ 100%`, ROUND: process.env.SDK })
  .copy('tool.sh', '/opt/tools/tool', { user: 'root', mode: 0o755 })
  .runCmd('test "$(id -un) $PWD $(tool)" = "user /home/user tool" && sudo touch /made-by-sudo && echo printed by a step')
  .makeDir('/srv', { user: 'root' })
  .setWorkdir('app')
  .copy(['*.json', '.env', 'link'], './')
  .copy('site', '/srv/site')
  .setStartCmd('cat /proc/sys/kernel/random/uuid > /srv/site/started; busybox httpd -f -p 3000 -h /srv/site', waitForPort(3000))

assert.equal(await Template.exists(name('web')), false)
const first = await build(web(), name('web'), { cpuCount: 1, memoryMB: 256 })
assert.match(first.log, /printed by a step/)
assert.equal(await Template.exists(name('web')), true)
assert.equal(await Template.exists('base'), true)

const [one, two] = await Promise.all([Sandbox.create(name('web')), Sandbox.create(first.templateId, { envs: { ROUND: 'own' } })])
assert.equal(await (await port(one, 3000)).text(), 'version 1')
assert.equal(await sh(one, 'cat /srv/site/started'), await sh(two, 'cat /srv/site/started'))
assert.equal(await sh(one, 'echo "$PWD $(tool) $QUOTED $ROUND"'), `/home/user/app tool it's "as typed" \\ 100% ${process.env.SDK}`)
assert.equal(await sh(two, 'echo $ROUND $E2B_SANDBOX_ID $(sudo id -u)'), `own ${two.sandboxId} 0`)
assert.equal(await sh(one, 'echo $(ls -A) $(busybox readlink link) $(cat .env)'), '.env a.json b.json link site/index.html CHOSEN=by the client')
assert.equal(await sh(one, 'cd /srv/site; echo $(ls . deep) $(stat -c %U /made-by-sudo deep)'),
  '.: deep index.html started deep: empty naïve file.txt root user')
const info = await one.getInfo()
assert.deepEqual([info.templateId, info.name, info.cpuCount, info.memoryMB], [first.templateId, name('web'), 1, 256])
await two.kill()

// Only what has changed is uploaded and built again.
fs.writeFileSync('context/site/index.html', 'version 2')
const second = await build(web(), name('web') + ':v2')
assert.match(second.log, /Skipping upload of 'tool.sh'/)
assert.doesNotMatch(second.log, /^printed by a step/m)
assert.deepEqual((await Template.getTags(first.templateId)).map((tag) => [tag.tag, tag.buildId]), [['default', first.buildId], ['v2', second.buildId]])
assert.equal((await Template.assignTags(name('web') + ':v2', ['default', 'prod'])).buildId, second.buildId)
await Template.removeTags(name('web'), 'v2')
await assert.rejects(Sandbox.create(name('web') + ':v2'), /404.*its tags are default, prod/)
assert.equal(await (await port(one, 3000)).text(), 'version 1')
await one.kill()

// A template starts from another, with its start command.
await build(start().fromTemplate(name('web') + ':prod').setUser('worker').runCmd('id -un > ~/who'), name('child'))
const child = await Sandbox.create(name('child'))
assert.equal(await (await port(child, 3000)).text(), 'version 2')
assert.equal(await sh(child, 'echo $(id -un) $(cat ~/who)'), 'worker worker')
await child.kill()
assert.deepEqual([(await port(child, 3000)).status, (await (await port(child, 3000)).json()).message], [502, 'The sandbox was not found'])

// Failures name their step, and leave the template.
const fails = (template, message) => assert.rejects(Template.build(template, name('web')), (e) => e instanceof BuildError && message.test(e.message))
await fails(start().fromImage(process.env.BASE).runCmd('exit 7'), /step 1, RUN exit 7: RUN exited 7/)
await fails(start().fromImage(process.env.BASE).setStartCmd('exit 3', waitForProcess('never')), /start command exited 3/)
assert.equal((await Template.getTags(first.templateId))[0].buildId, second.buildId)

if (process.env.SHARED) {
  await build(start().fromTemplate(process.env.SHARED).skipCache().runCmd('echo a > index.html')
    .setStartCmd('busybox httpd -p 8000', waitForURL('http://localhost:8000/')), name('shared'))
  const dockerfile = `FROM ${process.env.BASE}\nARG WHO=docker\nENV GREETING=hello-$WHO\nWORKDIR /work\nCOPY a.json .\nRUN id -u > uid\nUSER app\n`
  const background = await Template.buildInBackground(start().fromDockerfile(dockerfile), name('docker'))
  let status
  do status = await Template.getBuildStatus(background)
  while (status.status === 'building' && await new Promise((resolve) => setTimeout(resolve, 50, true)))
  assert.equal(status.status, 'ready', JSON.stringify(status))
  const docker = await Sandbox.create(name('docker'))
  assert.equal(await sh(docker, 'echo $(id -un) $PWD $(cat uid a.json) $GREETING'), 'app /work 0 {} hello-docker')
  await docker.kill()
}
