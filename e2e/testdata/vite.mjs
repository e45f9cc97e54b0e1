// Starts Vite's development server as a user would, and does what a browser's page does:
// loads a module, and loads it again when the server's WebSocket says that it has changed.
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { setTimeout } from 'node:timers/promises'

const vite = spawn('node', ['node_modules/vite/bin/vite.js', '--host=127.0.0.1'], {
  env: { ...process.env, NO_COLOR: '1' },
  stdio: ['ignore', 'pipe', 'inherit'],
})
vite.on('exit', () => process.exit(1))
const address = await new Promise((resolve) => {
  createInterface(vite.stdout).on('line', (line) => {
    console.error(line)
    const local = line.match(/Local: +http:\/\/(\S+)\//)
    if (local) resolve(local[1])
  })
})

const get = async (path) => (await fetch(`http://${address}${path}`)).text()
const title = async (path) => (await get(path)).match(/document\.title = '(.*?)'/)?.[1]

await get('/')
const token = (await get('/@vite/client')).match(/const wsToken = "(.*?)"/)[1]
const socket = new WebSocket(`ws://${address}/?token=${token}`, 'vite-hmr')
socket.onmessage = async ({ data }) => {
  const message = JSON.parse(data)
  if (message.type === 'connected') console.log('loaded:', await title('/src/main.js'))
  for (const { type, path, timestamp } of message.updates ?? []) {
    // Vite's watcher drops a change that comes within 50 ms of the last, on any disk.
    // The request after this pause has the server run that timer before the test saves again.
    await setTimeout(100)
    console.log(`${type} of ${path}:`, await title(`${path}?t=${timestamp}`))
  }
}
