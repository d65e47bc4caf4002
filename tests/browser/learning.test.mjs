import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";
import { until } from "./wait.mjs";

/** A provider's /embeddings, which knows only whether a text is about food. */
async function startEmbeddings(t) {
  const provider = createServer(async (request, response) => {
    const { input = [] } = request.method === "POST" ? await json(request) : {};
    const data = input.map((text, index) => ({ index, embedding: /cook|peanuts/.test(text) ? [1, 0] : [0, 1] }));
    response.end(JSON.stringify({ data, usage: { prompt_tokens: 5 } }));
  }).listen(0, "127.0.0.1");
  t.after(() => provider.close());
  await once(provider, "listening");
  return `http://127.0.0.1:${provider.address().port}/v1`;
}

test("a recalled note is opened from the conversation, and a clash in it is settled by a choice", async (t) => {
  const { page, server, model, look, tap, see, send } = await setUpAgent(t, { variables: () => ({ INGLE_RECALL_PATIENCE: "1m" }) });
  const save = (path, text, base) => server.api("PUT", `/agents/Ada/memory/note?path=${path}`, { text, base });
  for (let shelf = 0; shelf < 2; shelf++) await save(`shelf-${shelf}.md`, `Shelf ${shelf} has books.`);
  await save("people/mia.md", "# Mia\n\nShe can't eat peanuts.\n\nShe is six.\n");
  await page.goto(`${server.origin}/agents/Ada/memory?q=dinner`);
  await see("This search went by words alone.");
  await look("memory-by-words");
  await tap("Install the model");
  await page.getByLabel("Or from a folder").fill("/nowhere");
  await tap("Install it");
  await page.getByText(/could not be installed|being installed/).waitFor();
  await until("it says why it failed", () => page.reload().then(() => page.getByText("could not be installed").isVisible()));
  await look("memory-model");
  server.cli(["provider", "add", "vectors", "--kind", "openai-chat", "--base-url", await startEmbeddings(t)]);
  await page.getByLabel("Model").fill("vectors/small");
  await tap("Use this model");
  await see("is in use.");
  await until("the notes are indexed", async () => (await server.api("GET", "/agents/Ada/memory")).unindexed === 0);

  await page.goto(`${server.origin}/agents/Ada`);
  await model.script({ text: "Pasta, with no nuts." });
  await send("What shall I cook?");
  await see("Pasta, with no nuts.");
  await tapOn(page.getByText("Recalled 1 note"));
  await look("recalled");
  await tap("people/mia.md");
  await see("Added by admin");
  await look("note-origin");

  const { base } = await server.api("GET", "/agents/Ada/memory/note?path=people/mia.md");
  for (const age of ["seven", "eight"]) await save("people/mia.md", `# Mia\n\nShe can't eat peanuts.\n\nShe is ${age}.\n`, base);
  await page.reload();
  await see("Choose the version that is right.");
  assert.doesNotMatch(await page.locator("main").innerText(), /<<<|===/);
  await look("note-clash");
  await tap("Keep the second");
  await see("Last changed by admin");
  await page.getByText("Choose the version").waitFor({ state: "detached" });
  assert.equal((await server.api("GET", "/agents/Ada/memory/note?path=people/mia.md")).text, "# Mia\n\nShe can't eat peanuts.\n\nShe is eight.\n");
});

test("a proposed skill is read and kept", async (t) => {
  const { server, model, look, tap, see, send } = await setUpAgent(t);
  const write = "mkdir tides; printf -- '---\\nname: tides\\ndescription: Look up the tides\\n---\\nAsk the <b>harbour</b>.\\n' >tides/SKILL.md";
  await model.script({ calls: [bash(`${write}; tools skill propose tides`)] }, { text: "I have proposed it." });
  await send("Keep that for next time");
  await see("I have proposed it.");
  await see("proposes a new skill");
  await look("approval-skill");
  await tap("Keep it");
  await see("keep a new skill, tides");
  assert.match(server.cli(["skill", "list", "Ada"]), /Look up the tides/);
});
