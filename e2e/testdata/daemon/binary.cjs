// Loaded before a script, this switches the SDK to Connect's binary codec. The SDK
// then encodes and decodes with its own descriptors, and knows nothing of ours.
const Module = require('node:module')

const compile = Module.prototype._compile
Module.prototype._compile = function (source, ...rest) {
  return compile.call(this, source.replaceAll('useBinaryFormat: false', 'useBinaryFormat: true'), ...rest)
}

const types = new Set()
require('node:diagnostics_channel').subscribe('undici:request:create', ({ request }) => {
  if (/^\/(process\.Process|filesystem\.Filesystem)\//.test(request.path)) {
    types.add(String(request.headers).match(/application\/(connect\+)?(json|proto)/)?.[0])
  }
})
process.on('exit', () => console.log('codecs:', [...types].sort().join(' '), 'only'))
