import assert from "node:assert/strict";
import { Sandbox } from "@e2b/code-interpreter";

let sandbox = await Sandbox.create({ timeoutMs: 600_000 });
const id = sandbox.sandboxId;
async function sh(script) {
  const result = await sandbox.commands.run(script, { timeoutMs: 0 }).catch((error) => error.result ?? assert.fail(error));
  assert.equal(result.exitCode, 0, `${script}: ${result.stdout}${result.stderr}`);
  return result.stdout.trim();
}
const attempt = (code, language) => sandbox.runCode(code, { language, requestTimeoutMs: 240_000, timeoutMs: 240_000 });
async function run(code, language) {
  const execution = await attempt(code, language);
  assert.equal(execution.error, undefined, `${code}: ${JSON.stringify(execution)}`);
  return execution.text ?? execution.logs.stdout.join("").trim().split(/\r?\n/).at(-1);
}

// The contexts start before anything is installed.
assert.equal((await attempt("import first")).error.name, "ModuleNotFoundError");
assert.match((await attempt("require('double')", "js")).error.value, /Cannot find module/);
assert.equal(await run("!pip install first\nimport first; first.main()"), "this is first");
assert.equal(await run("%pip install second\n!second"), "this is second");
assert.equal(await sh("npm i -g double >&2 && double 2"), "twice is 4");
assert.equal(await run("import twice from 'double'; twice(require('double')(2))", "js"), "8");
assert.match(await sh(`sudo sh -ec "${process.env.APT}" && greet`), /greetings$/);
await sh(`python -c 'import os; open("/tmp/a", "w"); os.rename("/tmp/a", "b"); os.link("b", "/tmp/c")'`);

// What the policy does not allow stays out.
assert.match(await sh(`curl -sX PUT ${process.env.MIRROR}/double`), /Glassroom refused PUT/);

for (const keepMemory of [true, false]) {
  if (!keepMemory) await sh("sudo chmod 755 /tmp /var/tmp"); // as in the files that earlier releases saved
  await sandbox.pause({ keepMemory });
  sandbox = await Sandbox.connect(id);
  assert.equal(await sh("first; double 3; greet; ls /tmp/c; touch /tmp/d /var/tmp/d"), "this is first\ntwice is 6\ngreetings\n/tmp/c");
}
await sandbox.kill();
console.log("finished");
process.exit(0);
