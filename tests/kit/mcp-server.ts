/** An MCP server on stdio with one tool. It notes each start in the file that its argument names. */

import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

appendFileSync(process.argv[2], "started\n");
const weather = {
  name: "weather",
  description: "Tells the weather in a city",
  inputSchema: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  annotations: { readOnlyHint: true },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const results: Record<string, object> = {
    initialize: {
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "sky", version: "1" },
    },
    "tools/list": { tools: [weather] },
    "tools/call": { content: [{ type: "text", text: `Sunny in ${params?.arguments?.city}` }] },
  };
  const answer =
    method in results ? { result: results[method] } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
