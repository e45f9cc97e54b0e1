// An agent loop on the unmodified E2B SDK. Only the variables that `glassroom serve`
// prints point it at Glassroom.
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { type Execution, Sandbox } from "@e2b/code-interpreter";

type Block =
  | { type: "text"; text: string }
  | { type: "tool_use"; id: string; name: string; input: { code: string } }
  | { type: "tool_result"; tool_use_id: string; content: string };
type Message = { role: "user" | "assistant"; content: Block[] };

const MAX_TURNS = 20;
const MAX_OUTPUT = 16_000; // of one execution, as the model sees it
const TOOL = {
  name: "run_python",
  description: "Runs Python, and returns its output and the last expression. Variables and files last between calls.",
  input_schema: { type: "object", properties: { code: { type: "string" } }, required: ["code"] },
};

/** Calls Anthropic's Messages API from here, so the model's key never enters the sandbox. */
async function ask(messages: Message[]): Promise<Block[]> {
  const response = await fetch(`${process.env.MODEL_URL}/v1/messages`, {
    method: "POST",
    headers: { "content-type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": process.env.MODEL_KEY ?? "" },
    body: JSON.stringify({ model: process.env.MODEL_NAME, max_tokens: 2048, tools: [TOOL], messages }),
  });
  if (!response.ok) throw new Error(`the model answered ${response.status}: ${await response.text()}`);
  return ((await response.json()) as Message).content;
}

function describe({ logs, text, error }: Execution): string {
  const parts = [...logs.stdout, ...logs.stderr, text, error && (error.traceback || `${error.name}: ${error.value}`)];
  return parts.join("").trim().slice(0, MAX_OUTPUT) || "(no output)";
}

/** Prints text from the model or the sandbox, less what a terminal would obey. */
function show(text: string): void {
  console.log(text.replace(/(?![\n\t])\p{Cc}/gu, "\uFFFD"));
}

async function loop(sandbox: Sandbox, task: string): Promise<void> {
  const messages: Message[] = [{ role: "user", content: [{ type: "text", text: task }] }];
  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const reply = await ask(messages);
    const results: Block[] = [];
    for (const block of reply) {
      if (block.type === "text") show(block.text);
      if (block.type !== "tool_use") continue;
      show(block.input.code.replace(/^/gm, ">>> "));
      const output = describe(await sandbox.runCode(block.input.code));
      show(output);
      results.push({ type: "tool_result", tool_use_id: block.id, content: output });
    }
    if (results.length === 0) return;
    messages.push({ role: "assistant", content: reply }, { role: "user", content: results });
  }
  throw new Error(`no answer after ${MAX_TURNS} turns`);
}

const [file, task] = process.argv.slice(2);
// Without its variables, the SDK would call E2B's own service.
if (!task || !["MODEL_URL", "E2B_API_URL", "E2B_SANDBOX_URL"].every((name) => process.env[name])) {
  console.error("usage: npm start -- FILE TASK, with MODEL_URL and the variables that `glassroom serve` prints");
  process.exit(2);
}
const content = await readFile(file);
const sandbox = await Sandbox.create();
try {
  await sandbox.files.write(basename(file), new Blob([content]));
  await loop(sandbox, `${task}\nThe file is ${basename(file)}, in the current folder.`);
} finally {
  await sandbox.kill();
}
