// The driver of a JavaScript or TypeScript context. parser.go describes its frames.
// It evaluates as a browser's console does, through V8's inspector: `await` works
// at the top level, and a later execution may declare a name again.
"use strict";

// The code may declare globals of these names.
const { Buffer, JSON, Promise, process } = globalThis;
const fs = require("node:fs");
const inspector = require("node:inspector");
const modules = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const url = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

/** @typedef {{code: string, env?: Record<string, string>}} Request */
/** @typedef {{name: string, value: string, traceback: string}} Failure */
/** @typedef {import("node:inspector").Runtime.RemoteObject} RemoteObject */
/** @typedef {import("node:inspector").Runtime.EvaluateReturnType} Evaluation */

const MARKER = "\x1e" + process.argv.pop();
const [LANGUAGE, TRANSPILER] = process.argv.splice(-2);
const PIECE = 4000;
const MAX_ERROR_TEXT = 256 << 10;
const MAX_IMPORTS = 200;
const IMPORT = /(?<![\w$.])import\b\s*(?:\(|(?:(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)\s*|\{([^}]*)\}\s*)?\bfrom\s*)?("[^"\n]+"|'[^'\n]+'))/g;
const LOAD = "__glassroomImport";
const HANDOVER = Symbol.for("glassroom.handover");
const INTERRUPTED = Object.assign(new Error("the code was interrupted"), { name: "Interrupted", stack: "" });

const session = new inspector.Session();
const guard = vm.createContext({});
let executions = 0;
/** Fails the execution under way, if there is one. @type {(error: unknown) => void} */
let abort = () => {};

/** @param {number} fd @param {Uint8Array} data */
function write(fd, data) {
  for (let at = 0; at < data.length; ) {
    try {
      at += fs.writeSync(fd, data, at);
    } catch (error) {
      if (error.code !== "EAGAIN") throw error; // a child made the pipe non-blocking
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

/**
 * Makes a stream write at once, and keep no state. So output comes before the frame that
 * follows it, and an interrupt cannot leave the stream waiting for a write to end.
 * @param {NodeJS.WriteStream & {fd: number}} stream
 */
function writeDirectly(stream) {
  stream._handle?.setBlocking?.(true);
  stream.write = (chunk, encoding, done = encoding) => {
    write(stream.fd, typeof chunk === "string" ? Buffer.from(chunk, typeof encoding === "string" ? encoding : "utf8") : chunk);
    if (typeof done === "function") process.nextTick(done, null);
    return true;
  };
}

/** @param {number} fd @param {string} kind @param {Buffer} [payload] */
function frame(fd, kind, payload = Buffer.alloc(0)) {
  write(fd, Buffer.concat([Buffer.from(MARKER + kind), payload, Buffer.from("\n")]));
}

/** @param {string} kind */
function mark(kind) {
  frame(2, kind);
  frame(1, kind);
}

/** @param {string} kind @param {object} message */
function send(kind, message) {
  const data = Buffer.from(JSON.stringify(message));
  for (let at = 0; at < data.length; at += PIECE) frame(1, at ? "+" : "<", data.subarray(at, at + PIECE));
  frame(1, kind);
}

/** @param {unknown} value */
function sendResult(value) {
  const result = { is_main_result: true, text: util.inspect(value) };
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    try {
      return send("R", { ...result, json: value });
    } catch {
      // It has a cycle or a BigInt, and the text will do.
    }
  }
  send("R", result);
}

/** @param {unknown} error @returns {Failure} */
function describe(error) {
  if (!util.types.isNativeError(error) && !(error instanceof Error)) {
    return { name: "Error", value: util.format(error).slice(0, MAX_ERROR_TEXT), traceback: "" };
  }
  const lines = String(error.stack ?? "").split("\n");
  const ours = lines.findIndex((line) => /^\s+at .*(node:inspector|<glassroom>)/.test(line));
  const traceback = (ours < 0 ? lines : lines.slice(0, ours)).join("\n");
  return { name: String(error.name), value: String(error.message).slice(0, MAX_ERROR_TEXT), traceback: traceback.slice(0, MAX_ERROR_TEXT) };
}

/** Turns the inspector's handle into its value. @param {RemoteObject} remote @returns {unknown} */
function unwrap({ objectId, value, unserializableValue }) {
  let received;
  globalThis[HANDOVER] = (/** @type {unknown} */ given) => void (received = given);
  session.post("Runtime.evaluate", { expression: "this[Symbol.for('glassroom.handover')]", objectGroup: "code" }, (_, found) =>
    session.post("Runtime.callFunctionOn", {
      objectId: found.result.objectId,
      functionDeclaration: "function (value) { this(value) }",
      arguments: [{ objectId, value, unserializableValue }],
    }),
  );
  delete globalThis[HANDOVER];
  return received;
}

/** @param {string} code @returns {boolean} */
function compiles(code) {
  try {
    new vm.Script(`async () => {${code}\n}`);
    return true;
  } catch {
    return false;
  }
}

/** Gives what takes the place of a match of IMPORT, with as many lines. @param {(string | undefined)[]} match @returns {string} */
function importAsCall([whole, main, all, names, from]) {
  if (!from) return `(0, ${LOAD})(`;
  const call = `await ${LOAD}(${from})`;
  const bindings = [main && `{default: ${main}}`, all, names && `{${names.replace(/\/\/.*|\n/g, " ").replace(/\s+as\s+/g, ": ")}}`].filter(Boolean);
  const statement = bindings.length ? "const " + bindings.map((binding) => `${binding} = ${call}`).join(", ") : "void " + call;
  return `${statement};${"\n".repeat(whole.split("\n").length - 1)}`;
}

/**
 * Turns imports, which the inspector cannot do, into calls. A match is in code,
 * not in a string or a comment, if an @ in its place is a syntax error.
 * @param {string} code @returns {string}
 */
function rewriteImports(code) {
  /** @param {(match: string[], at: number) => string} replacement */
  const rewrite = (replacement) => code.replace(IMPORT, (...match) => replacement(match, match[5]));
  const places = Array.from(code.matchAll(IMPORT), (match) => match.index);
  if (places.length === 0 || places.length > MAX_IMPORTS || !compiles(rewrite(importAsCall))) return code;
  const real = places.filter((place) => !compiles(rewrite((match, at) => (at === place ? "@" : "") + importAsCall(match))));
  return rewrite((match, at) => (real.includes(at) ? importAsCall(match) : match[0]));
}

/** Finds a package of `npm install -g`, where Node does not look. @param {string} name @returns {string | undefined} */
function findGlobal(name) {
  const [folder] = /^(@[^/]+\/)?[^./][^/]*/.exec(name) ?? [];
  const prefixes = [process.env.NPM_CONFIG_PREFIX, path.resolve(process.execPath, "../.."), "/usr/local"];
  // Node remembers a package.json that was missing, so it is asked only about one that is there.
  const prefix = folder && prefixes.find((prefix) => prefix && fs.existsSync(`${prefix}/lib/node_modules/${folder}`));
  return prefix && require.resolve(name, { paths: [`${prefix}/lib`] });
}

/** @param {string} name @returns {unknown} */
function requireAnywhere(name) {
  try {
    require.resolve(name);
  } catch {
    name = findGlobal(name) ?? name;
  }
  return require(name);
}

/** @param {string} name @param {ImportCallOptions} [options] @returns {Promise<unknown>} */
async function importAnywhere(name, options) {
  try {
    return await load(name, options); // from the loader in language.go
  } catch (error) {
    const file = error?.code === "ERR_MODULE_NOT_FOUND" && findGlobal(String(name));
    if (!file) throw error;
    return load(url.pathToFileURL(file).href, options);
  }
}

/** @param {string} code @returns {string} */
function transpile(code) {
  if (!TRANSPILER) {
    if (!modules.stripTypeScriptTypes) throw new Error("TypeScript needs Node 22.13 or later here; use JavaScript");
    return modules.stripTypeScriptTypes(code);
  }
  const options = { input: code, encoding: "utf8", maxBuffer: Infinity };
  const { error, status, signal, stdout, stderr } = require("node:child_process").spawnSync(TRANSPILER, options);
  if (status === 0) return stdout;
  if (status === 1) throw new SyntaxError(stderr.trim());
  throw new Error(`${TRANSPILER} failed (${error?.code ?? signal ?? status}); check the policy's commands and memory limit`);
}

/** @param {string} code @returns {Promise<unknown>} */
function evaluate(code) {
  return new Promise((resolve, reject) => {
    const parameters = { expression: `${rewriteImports(code)}\n//# sourceURL=cell-${executions}`, replMode: true, awaitPromise: true, objectGroup: "code" };
    /** @param {Error | null} error @param {Evaluation} answer */
    const settle = (error, answer) => {
      if (error) reject(/terminated/.test(error.message) ? INTERRUPTED : error);
      else if (answer.exceptionDetails) reject(unwrap(answer.exceptionDetails.exception ?? answer.result));
      else resolve(unwrap(answer.result));
    };
    // Only vm can stop a loop that never yields.
    guard.post = () => session.post("Runtime.evaluate", parameters, (error, answer) => queueMicrotask(() => settle(error, answer)));
    mark("B");
    try {
      vm.runInContext("post()", guard, { breakOnSigint: true, filename: "<glassroom>" });
    } catch (error) {
      reject(error?.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" ? INTERRUPTED : error);
    }
  });
}

/** @param {Request} request */
async function execute({ code, env = {} }) {
  await new Promise(setImmediate); // a late interrupt of the last execution is handled now
  const before = Object.keys(env).map((name) => [name, process.env[name]]);
  Object.assign(process.env, env);
  executions++;
  try {
    if (LANGUAGE === "typescript") {
      mark("B"); // a syntax error is this execution's
      code = transpile(code);
    }
    const value = await new Promise((resolve, reject) => {
      abort = reject;
      evaluate(code).then(resolve, reject);
    });
    if (value !== undefined) sendResult(value);
  } catch (error) {
    send("F", describe(error));
  }
  abort = () => {};
  await new Promise(setImmediate); // rejections that nothing handled are reported now
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  session.post("Runtime.releaseObjectGroup", { objectGroup: "code" });
  mark("E");
}

async function main() {
  writeDirectly(process.stdout);
  writeDirectly(process.stderr);
  process.execArgv.length = 0; // or a forked child would run the loader
  process.on("SIGINT", () => abort(INTERRUPTED));
  process.on("uncaughtException", (error) => console.error("Uncaught", error));
  Object.defineProperty(globalThis, LOAD, { value: importAnywhere });
  globalThis.require = Object.assign(requireAnywhere, require);
  session.connect();
  const requests = readline.createInterface({ input: new net.Socket({ fd: 3, readable: true, writable: false }) });
  mark("E");
  for await (const line of requests) await execute(JSON.parse(line));
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
