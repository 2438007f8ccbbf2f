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

// Stands in for a model: it starts a slow build, waits for it, and then never stops looking around.
function model(transcript: string[]): { tokens: number; calls: Schemas["NewCall"][] } {
  const shell = (command: string) => ({ tool: "shell", args: { command }, soft: 0.5 });
  if (transcript.length === 0) return { tokens: 900, calls: [shell("echo building; sleep 2; echo built")] };
  if (transcript.length === 1) return { tokens: 300, calls: [] };
  return { tokens: 600, calls: [{ ...shell("echo looking around"), soft: 30 }] };
}

const run = ok(await api.POST("/v1/runs", { body: { agent: "builder", budget: { wall: "5m", steps: 3 } } }));
const params = { path: { run: run.id } };
const transcript: string[] = [];

function tell(text: string) {
  transcript.push(text);
  console.log(text.trimEnd());
}

try {
  while (true) {
    const step = await api.POST("/v1/runs/{run}/steps", { params });
    if (step.error?.error === "expired") break;
    console.log(`-- step ${ok(step).index}`);

    const { tokens, calls } = model(transcript);
    ok(await api.POST("/v1/runs/{run}/spending", { params, body: { tokens } }));
    for (const call of calls) {
      // With a call_id, a request whose connection drops can be sent again, and the tool still runs once.
      const body = { ...call, call_id: crypto.randomUUID() };
      const send = () => api.POST("/v1/runs/{run}/calls", { params, body });
      tell(ok(await send().catch(send)).text);
    }

    // A model that asks for nothing is waiting for its jobs.
    const query = { timeout: calls.length ? 0 : 60 };
    for (const job of ok(await api.GET("/v1/runs/{run}/completions", { params: { ...params, query } }))) {
      tell(job.text);
      ok(await api.POST("/v1/runs/{run}/completions/{id}/ack", { params: { path: { run: run.id, id: job.id } } }));
    }
  }
  const landing = ok(await api.POST("/v1/runs/{run}/landing", { params }));
  console.log(`-- landed\n${landing.prompt}`);
} finally {
  const closed = ok(await api.DELETE("/v1/runs/{run}", { params }));
  console.log(`-- run ${closed.id} used ${closed.steps} steps and ${closed.tokens} tokens`);
}
