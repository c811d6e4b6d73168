// A chat window on the real client. Each line of input is one request, and each line of output
// holds an event as the client passed it on, or all that the client has once the request is over.
const { HttpAgent } = require("@ag-ui/client");
const lines = require("node:readline").createInterface({ input: process.stdin });
const windows = new Map();
const print = (value) => console.log(JSON.stringify(value));

(async () => {
  for await (const line of lines) {
    const { name, url, threadId, headers, message, resume } = JSON.parse(line);
    if (!windows.has(name)) windows.set(name, new HttpAgent({ url, threadId, headers }));
    const agent = windows.get(name);
    if (message) agent.addMessage(message);
    const ending = {};
    try {
      const subscriber = { onEvent: ({ event }) => print({ event }) };
      ending.result = (await agent.runAgent(resume ? { resume } : {}, subscriber)).result;
    } catch (error) {
      ending.error = String(error);
    }
    const { messages, state, pendingInterrupts } = agent;
    print({ ...ending, messages, state, interrupts: pendingInterrupts });
  }
})();
