// Sends, queues, interrupts, resumes by cursor, answers a client tool and stops,
// with unary commands and Watch.
import { randomUUID } from "node:crypto";
import { createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { EndReason } from "./gen/turnkeeper/v1/event_pb.js";
import { WaitingOn } from "./gen/turnkeeper/v1/session_pb.js";
import { SessionService } from "./gen/turnkeeper/v1/session_service_pb.js";

const { TURNKEEPER_SERVER: server = "127.0.0.1:7451", TURNKEEPER_TOKEN: token } = process.env;
const bearer: Interceptor = (next) => (request) => {
  if (token) request.header.set("authorization", `Bearer ${token}`);
  return next(request);
};
const client = createClient(
  SessionService,
  createGrpcTransport({ baseUrl: `http://${server}`, interceptors: [bearer] }),
);
const sessionId = `typescript-${randomUUID()}`;
let cursor = 0; // The seq of the last stored event seen.

/** The events after the cursor. Leaving the loop hangs up. */
async function* events() {
  const hangUp = new AbortController();
  try {
    const stream = client.watch({ sessionId, afterSeq: cursor }, { signal: hangUp.signal });
    for await (const { item } of stream) {
      if (item.case !== "event") continue;
      const { seq, turn, kind } = item.value;
      cursor = Math.max(cursor, seq); // Live events have 0.
      if (kind.case === "turnEnded") {
        const { reason, text, detail } = kind.value;
        console.log(`turn ${turn} ${EndReason[reason]}: ${JSON.stringify(text || detail)}`);
      }
      yield kind;
    }
  } finally {
    hangUp.abort();
  }
}

const localTime = {
  name: "local_time",
  description: "The time where the user is.",
  inputSchemaJson: JSON.stringify({ type: "object" }),
};
await client.send({
  sessionId,
  requestId: "story",
  message: { text: "Tell me a long story." },
  options: { clientTools: { tools: [localTime] } },
});

let interrupted = false;
for await (const event of events()) {
  if (event.case === "turnEnded") break;
  if (event.case === "textDelta" && !interrupted) {
    interrupted = true;
    await client.queue({ sessionId, requestId: "time", message: { text: "What time is it here?" } });
    await client.interrupt({ sessionId, requestId: "enough", turn: 1 });
  }
}
if (!interrupted) throw new Error("no story");

// The queued turn goes on without us, and the cursor brings back what we miss.
console.log("resuming after", cursor);
for await (const event of events()) {
  if (event.case === "turnEnded") break;
  if (event.case === "toolWaiting" && event.value.waitingOn === WaitingOn.CLIENT) {
    const { callId } = event.value.call!;
    await client.resolveTool({
      sessionId,
      requestId: `answer-${callId}`,
      callId,
      resolution: { case: "output", value: { text: new Date().toTimeString().slice(0, 5) } },
    });
  }
}

await client.stop({ sessionId, requestId: "bye" });
console.log("stopped", sessionId);
