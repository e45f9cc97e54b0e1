// Goes before each of the other scripts here.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import * as e2b from 'e2b'

const box = await e2b.Sandbox.create({ envs: { GIVEN: 'at create' } })
const { commands, files, git, pty } = box
const sh = async (script, options) => (await commands.run(script, options)).stdout.trim()
const same = assert.deepStrictEqual
const bytes = (text) => new TextEncoder().encode(text)

async function until(condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await sleep(20)) {
    assert(Date.now() < deadline, `it never happened: ${condition}`)
  }
}

async function check(name, test) {
  try {
    await test()
    console.log('ok', name)
  } catch (error) {
    console.log('FAILED', name, error)
    process.exitCode = 1
  }
}
