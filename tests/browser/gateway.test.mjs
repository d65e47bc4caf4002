// The hosts here are asked about and refused, or are servers on loopback that the test names. None is looked up.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { tapOn } from "./device.mjs";
import { bash, setUpAgent } from "./harness.mjs";

const impatient = { variables: () => ({ INGLE_APPROVAL_WAIT: "1s" }) };

async function serve(t, answer) {
  const server = createServer((request, response) => response.end(answer(request))).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `127.0.0.1:${server.address().port}`;
}

test("waiting hosts share a card, which keeps its ticks and answers for those that are ticked", async (t) => {
  const { server, model, page, look, tap, see, send } = await setUpAgent(t, impatient);
  const hosts = "https://docs.example.com https://cdn.example.net https://ads.example.org";
  await model.script({ calls: [bash(`curl -sZ ${hosts}`)] }, { text: "I need your approval for three sites." });
  await send("Research tea");
  await see("I need your approval");
  await page.reload();
  assert.equal(await page.locator(".approval").count(), 1);
  await page.getByLabel("ads.example.org").uncheck();
  await look("approval-hosts");

  await model.script({ calls: [bash("curl -s git.example.com:22")] }, { text: "And one more." });
  await send("Go on");
  await see("And one more.");
  assert.equal(await page.getByLabel("git.example.com:22").isChecked(), false, "a host that comes later is not ticked");
  assert.equal(await page.getByLabel("ads.example.org").isChecked(), false);
  await page.getByLabel("git.example.com:22").check();
  await model.script({ text: "Thank you." });
  await tap("Always");
  await see("Thank you.");
  const rules = JSON.parse(server.cli(["egress", "list", "Ada", "--json"])).map((rule) => rule.host);
  assert.deepEqual(rules.sort(), ["cdn.example.net:80,443", "docs.example.com:80,443", "git.example.com:22"]);
  await look("approval-host");

  await model.script({ text: "Reading on." });
  await tap("Allow the public web for this turn");
  await see("Reading on.");
  await page.locator(".approval").waitFor({ state: "detached" });
});

test("a double tap answers one question, though the next card comes up under the finger", async (t) => {
  const { server, model, page, see, send } = await setUpAgent(t);
  await server.api("PATCH", "/agents/Ada", { tools: { bash: "ask" } });
  await model.script({ calls: [bash("echo first")] }, { calls: [bash("echo second")] }, { text: "Done." });
  await send("Go");
  const allow = page.getByRole("button", { name: "Allow once" });
  await allow.waitFor();
  // The second tap comes as soon as the next card is there, however slow this computer is.
  await page.evaluate(() => {
    const cards = document.getElementById("approvals");
    const tapAgain = () => cards.textContent.includes("echo second") && cards.querySelector("[value=once]").click();
    new MutationObserver(tapAgain).observe(cards, { childList: true });
  });
  await tapOn(allow);
  await tapOn(page.locator(".approval", { hasText: "echo second" }).getByRole("button", { name: "No", exact: true }));
  await see("Refused: use bash: echo second");
});

test("a tool is set to ask, and its question is answered from the inbox", async (t) => {
  const { server, model, page, look, tap, see } = await setUpAgent(t);
  await tap("Settings");
  await see("Set its limits");
  await look("settings-powers");
  await tap("What it must ask you about first");
  await page.getByLabel("bash").selectOption("Ask me");
  await look("tools");
  await tap("Save");
  await see("Set its limits");

  await model.script({ calls: [bash("echo '<b>ran</b>' | tee file")] }, { text: "Done." });
  const conversation = server.cli(["ask", "Ada", "Go", "--detach"]);
  await page.goto(`${server.origin}/conversations/${conversation}`);
  await see("wants to use bash");
  await look("approval-tool");
  await page.goto(server.origin);
  await look("home-approval");
  await page.goto(`${server.origin}/approvals`);
  await see("<b>ran</b>");
  await look("inbox");
  await tap("Allow once");
  await see("Nothing needs you");
  await page.goto(`${server.origin}/conversations/${conversation}`);
  await see("Done.");
  assert.equal(server.cli(["exec", "Ada", "--", "cat", "file"]), "<b>ran</b>");
});

test("a secret that the agent asks for is typed into a form, and is on no page afterwards", async (t) => {
  const { server, model, page, look, tap, see, choose, send } = await setUpAgent(t);
  const value = "canary-typed-on-a-phone";
  const address = await serve(t, ({ headers }) => (headers.authorization === `Bearer ${value}` ? "The lights are on" : "No"));
  server.cli(["egress", "allow", "Ada", "hub.home", "--to", address]);
  const request = "tools secret request HUB_TOKEN --host hub.home --reason 'To turn the lights on. It is under Profile, Security.'";
  await model.script({ calls: [bash(request)] }, { text: "I have asked for a token." });
  await send("Turn the lights on");
  await see("I have asked");
  await page.getByLabel("HUB_TOKEN").fill(value);
  await look("approval-secret");
  await model.script({ calls: [bash('curl -sH "Authorization: Bearer $HUB_TOKEN" hub.home')] }, { text: "Done." });
  await tap("Save");
  await see("Done.");
  assert.match(await page.content(), /The lights are on/);
  assert.ok(!(await page.content()).includes(value));

  await choose("Settings");
  await tap("Secrets");
  await tapOn(page.getByText("Add a secret"));
  await page.getByLabel("Name").fill("GITHUB_TOKEN");
  await page.getByLabel("Value", { exact: true }).fill(value);
  await page.getByLabel("Hosts").fill("*");
  await page.getByLabel("Ask me before").check();
  await tap("Save");
  await see("Name the service");
  await look("secrets");
  await page.getByLabel("Value", { exact: true }).fill(value);
  await page.getByLabel("Hosts").fill("git.example.com, api.example.com");
  await tap("Save");
  await page.locator("summary", { hasText: "GITHUB_TOKEN git.example.com" }).waitFor();
  await tapOn(page.getByText("HUB_TOKEN hub.home"));
  assert.ok(!(await page.content()).includes(value));
  await tap("Remove");
  await page.getByText("HUB_TOKEN hub.home").waitFor({ state: "detached" });
  const [{ hosts, ask_on_write }] = JSON.parse(server.cli(["secret", "list", "--agent", "Ada", "--json"]));
  assert.deepEqual([hosts, ask_on_write], [["git.example.com", "api.example.com"], true]);
});

test("the log is beside the rules, and makes one in a tap", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  const address = await serve(t, () => "x".repeat(20_000));
  await tap("Settings");
  await tap("Network");
  await tap("Refuse it");
  await page.locator("[aria-pressed=true]", { hasText: "Refuse it" }).waitFor();
  await tapOn(page.getByText("Add a rule"));
  await page.getByLabel("Host").fill("hub.home");
  await tapOn(page.getByText("Is it on your own network?"));
  await page.getByLabel("Its address and port").fill("127.0.0.1");
  await tap("Allow");
  await see("has its port");
  await look("network-rule");
  await page.getByLabel("Its address and port").fill(address);
  await tap("Allow");
  await see(`at ${address}`);

  const curl = (url) => `curl -s -o /dev/null ${url}`;
  const urls = ["hub.home", "https://news.example.com", "https://news.example.com", `${"long-".repeat(11)}name.example.com`];
  const conversation = server.cli(["ask", "Ada", `!${urls.map(curl).join(";")}`, "--detach"]);
  await page.goto(`${server.origin}/conversations/${conversation}`);
  await see("was refused");
  await page.goto(`${server.origin}/agents/Ada/network`);
  await see("not listed");
  await look("network");
  await tap("Allow news.example.com");
  await page.getByLabel("Remove allow news.example.com").waitFor();
  await tap("Deny hub.home");
  await tap("Remove allow news.example.com:80,443");
  await page.getByLabel("Allow news.example.com", { exact: true }).first().waitFor();
  const rules = JSON.parse(server.cli(["egress", "list", "Ada", "--json"]));
  assert.deepEqual(rules.map(({ effect, host }) => `${effect} ${host}`), ["allow hub.home", "deny hub.home:80,443"]);
});

test("an admin sets up web search", async (t) => {
  const { server, page, look, tap, see } = await setUpAgent(t);
  const address = await serve(t, ({ url }) => (url.startsWith("/search") ? '{"results": []}' : "<html>"));
  await page.goto(`${server.origin}/providers`);
  await tap("Web search");
  await page.getByLabel("Its address").fill(`http://${address}/wrong`);
  await tap("Use SearXNG");
  await see("Check the address");
  await page.getByLabel("Its address").fill(`http://${address}`);
  await tap("Use SearXNG");
  await see("Agents search with");
  await look("search");
});
