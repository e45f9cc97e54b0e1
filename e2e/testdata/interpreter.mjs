import assert from "node:assert/strict";
import { NotFoundError, Sandbox, SandboxError, TimeoutError } from "@e2b/code-interpreter";

const patient = { requestTimeoutMs: 120_000, timeoutMs: 120_000 };
let sandbox = await Sandbox.create({ envs: { GIVEN: "at creation" }, timeoutMs: 600_000 });
const attempt = (code, options) => sandbox.runCode(code, { ...patient, ...options });
async function run(code, options) {
  const execution = await attempt(code, options);
  assert.equal(execution.error, undefined, `${code}: ${JSON.stringify(execution)}`);
  return execution;
}
const text = async (code, options) => (await run(code, options)).text;
const printed = async (code, options) => (await run(code, options)).logs.stdout.join("");

assert.deepEqual((await sandbox.listCodeContexts()).map((c) => [c.language, c.cwd]), [["python", "/home/user"], ["javascript", "/home/user"]]);

// State, counts, variables and the default user.
assert.equal((await run("x = 20")).executionCount, 1);
assert.deepEqual([await text("x + 1"), await text("''"), await text("None")], ["21", "", undefined]);
assert.equal(await text("import os, sys; os.environ['GIVEN']"), "at creation");
assert.equal(await text("os.environ['GIVEN']", { envs: { GIVEN: "once" } }), "once");
assert.equal(await printed("_ = os.system('echo $GIVEN; whoami; pwd')"), "at creation\nuser\n/home/user\n");
assert.equal(await text("'get_ipython' in globals()"), process.env.IPYTHON ? "True" : "False");
await sandbox.files.write("note.txt", "from files");
assert.equal(await text("open('note.txt').read()"), "from files");

// Output arrives while the code runs: it ends only once the callback has made a file.
const heard = [];
await run("import time\nprint('out'); print('err', file=sys.stderr)\nwhile not os.path.exists('go'): time.sleep(0.01)\nx", {
  onStdout: async ({ line, timestamp }) => {
    // In nanoseconds. The old SDK makes its own.
    assert.ok(process.env.SDK === "old" || Math.abs(timestamp / 1e6 - Date.now()) < 600_000);
    heard.push(line);
    await sandbox.files.write("go", "");
  },
  onStderr: ({ line }) => heard.push(line),
  onResult: (result) => heard.push(result.text),
});
assert.deepEqual(heard.sort(), ["20", "err\n", "out\n"]);

const { error } = await attempt("def f(): raise ValueError('bad')\nf()");
assert.deepEqual([error.name, error.value], ["ValueError", "bad"]);
assert.match(error.traceback, /in f\n.*raise ValueError/);

// A client that gives up interrupts the code, and the state stays.
await assert.rejects(attempt("time.sleep(600); x = 0", { timeoutMs: 500 }), TimeoutError);
assert.equal(await text("x"), "20");

// Rich results.
assert.deepEqual((await run("{'a': [1, None]}")).results[0].json, { a: [1, null] });
assert.equal((await run("class H:\n  def _repr_html_(self): return '<p>'\nH()")).results[0].html, "<p>");
if (process.env.IPYTHON) {
  const [plot, table] = (await run("import matplotlib.pyplot as plt, pandas as pd\nplt.plot([1, 2]); plt.show()\npd.DataFrame({'a': [1, 2]})")).results;
  assert.deepEqual([Buffer.from(plot.png, "base64").toString("latin1", 1, 4), plot.isMainResult], ["PNG", false]);
  assert.deepEqual([plot.chart.type, plot.chart.elements[0].points], ["line", [[0, 1], [1, 2]]]);
  assert.deepEqual([table.data, table.isMainResult], [{ a: [1, 2] }, true]);
  assert.match(table.html, /<table/);
  assert.equal(await printed("!sudo whoami"), "root\n");
}

// The other languages.
await run("import { sep } from 'node:path'; const y = await Promise.resolve(2)", { language: "javascript" });
assert.equal(await text("sep + y + process.env.GIVEN", { language: "js" }), "/2at creation");
assert.equal((await attempt("nothing", { language: "javascript" })).error.name, "ReferenceError");
await run("z=3", { language: "bash" });
assert.equal(await printed("echo $z $A; sudo whoami", { language: "bash", envs: { A: "a" } }), "3 a\nroot\n");
await assert.rejects(attempt("1", { language: "cobol" }), (e) => e instanceof SandboxError && /400/.test(e.message));

// Contexts.
const context = await sandbox.createCodeContext({ cwd: "/tmp", language: "bash" });
assert.deepEqual([context.language, context.cwd], ["bash", "/tmp"]);
assert.equal(await printed("echo ${z-apart} $PWD; z=4", { context }), "apart /tmp\n");
assert.deepEqual((await sandbox.listCodeContexts()).map((c) => c.language), ["python", "javascript", "bash", "bash"]);
assert.deepEqual(await sandbox.commands.list(), []);
await sandbox.restartCodeContext(context);
assert.equal(await printed("echo ${z-afresh}", { context }), "afresh\n");
await sandbox.removeCodeContext(context);
await assert.rejects(attempt("echo", { context }), NotFoundError);
await assert.rejects(sandbox.restartCodeContext(context), NotFoundError);

const roots = await sandbox.createCodeContext({ cwd: "/root", language: "bash" });
assert.equal(await printed("touch made && echo $PWD $USER", { context: roots }), "/root root\n");

const ts = { language: "ts" };
await run("import { join } from 'node:path'; import type { Stats } from 'node:fs'; enum E { A = 7 }; interface I { n: number }", ts);
await run("class C<T> { constructor(private t: T) {} get(): T { return this.t } }", ts);
assert.equal(await text("const i: I = { n: await Promise.resolve(new C(E.A).get()) }; join('a', `${i.n}`)", ts), "a/7");
assert.equal(await text("'alone'", ts), "alone");
assert.match(JSON.stringify((await attempt("1\nlet x: = 1", ts)).error), /SyntaxError.*line 2/);
assert.equal((await attempt("throw new RangeError('r' as string)", ts)).error.name, "RangeError");
if (process.env.SDK === "old") {
  assert.equal(await text("v <- Sys.getenv('GIVEN'); v", { language: "r" }), '[1] "at creation"');
  assert.ok((await run("plot(1)", { language: "r" })).results[0].png);
} else {
  assert.equal(await text('System.getProperty("user.dir") + System.getenv("GIVEN")', { language: "java" }), "/home/userat creation");
}

// Contexts are part of a paused sandbox.
await sandbox.pause();
sandbox = await Sandbox.connect(sandbox.sandboxId);
assert.deepEqual([await text("x"), await text("y", { language: "js" }), await printed("echo $z", { language: "bash" })], ["20", "2", "3\n"]);

assert.equal((await attempt("exit 7", { language: "bash" })).error.name, "ContextDied");
assert.equal(await printed("echo ${z-afresh}", { language: "bash" }), "afresh\n");

await sandbox.kill();
await assert.rejects(attempt("1"), TimeoutError);
process.exit(0); // the SDK leaves a failed request's timer running
