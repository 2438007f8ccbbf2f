// A budgeted agent loop over the HTTP API. `npm start` makes its types from the server's /openapi.json.
import createClient from "openapi-fetch";
import type { components, paths } from "./reprieve.js";

type Schemas = components["schemas"];

const api = createClient<paths>({
  baseUrl: process.env.REPRIEVE_URL,
  headers: { Authorization: `Bearer ${process.env.REPRIEVE_TOKEN}` },
});

function ok<T>({ data, error }: { data?: T; error?: Schemas["Problem"] }): T {
  if (error) throw new Error(`${error.error}: ${error.detail}`);
  return data as T;
}

// Stands in for a model, which you would offer /v1/model-tools. It builds, waits, and never stops looking around.
function model(transcript: string[]): Schemas["ToolCall"] {
  const build = { name: "shell", arguments: { command: "echo building; sleep 2; echo built", wait: 0.5 } };
  return [build, { name: "job_wait" }][transcript.length] ?? { name: "shell", arguments: '{"command": "ls"}' };
}

const run = ok(await api.POST("/v1/runs", { body: { agent: "builder", budget: { wall: "5m", steps: 3 } } }));
const params = { path: { run: run.id } };
const transcript: string[] = [];

try {
  while (true) {
    const step = await api.POST("/v1/runs/{run}/steps", { params });
    if (step.error?.error === "expired") break;
    console.log(`-- step ${ok(step).index}`);

    // With a call_id, a request whose connection drops can be sent again, and the tool still runs once.
    const body = { ...model(transcript), call_id: crypto.randomUUID() };
    ok(await api.POST("/v1/runs/{run}/spending", { params, body: { tokens: 600 } }));
    const send = () => api.POST("/v1/runs/{run}/tool-calls", { params, body });
    const { text } = ok(await send().catch(send));
    transcript.push(text);
    console.log(text.trimEnd());
  }
  console.log(`-- landed\n${ok(await api.POST("/v1/runs/{run}/landing", { params })).prompt}`);
} finally {
  const closed = ok(await api.DELETE("/v1/runs/{run}", { params }));
  console.log(`-- run ${closed.id} used ${closed.steps} steps and ${closed.tokens} tokens`);
}
