// A harness from the phone: installing one, its permissions and commands, the changes that it makes, and a preview.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";

import { tapOn } from "./device.mjs";
import { KEY, setUp, setUpAgent } from "./harness.mjs";

/** What npm needs in order to reach its registry from this host. */
const forDownloads = Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(HOME|NODE_EXTRA_CA_CERTS|npm_config_.*|.*_proxy)$/i.test(name)));

const support = (name) => readFileSync(new URL(`../support/${name}`, import.meta.url), "utf8");

test("a harness is added, given an agent, asked for its commands, and allowed an edit", async (t) => {
  const { page, model, server, tap, see, look, choose, signIn } = await setUp(t);
  server.cli(["provider", "add", "test", "--kind", "openai-chat", "--base-url", `${model.url}/v1`], KEY);
  await signIn();
  await page.goto(`${server.origin}/account`);
  await tapOn(page.getByText("Coding programs"));
  await see("It can't use a subscription");
  await tapOn(page.getByText("Add another ACP program"));
  await page.getByLabel("Name").fill("tiny");
  const install = async (recipe) => {
    await page.getByLabel("Recipe").fill(recipe);
    await tapOn(page.getByRole("button", { name: "Install" }).last());
  };
  await install("title = 1");
  await see("The recipe is not valid");
  await install(`${support("acp-recipe.toml")}"program.mjs" = '''\n${support("acp-program.mjs")}'''`);
  await see("Create an agent with it");
  await look("harnesses");

  await tap("Create an agent with it");
  await tapOn(page.getByText("Start from a git repository"));
  await look("new-agent-with-harness");
  await tap("Create");
  const send = async (text) => {
    await page.getByRole("textbox", { name: "Message" }).fill(text);
    await tap("Send");
  };
  await send("work");
  await see("Noted, -32601.");
  await see("Read the <notes>");
  await tapOn(page.locator(".tool summary"));
  await page.locator(".tool ins", { hasText: "Likes oolong." }).waitFor();
  await page.reload();
  await page.getByRole("textbox", { name: "Message" }).fill("/r");
  await tapOn(page.locator(".tool summary"));
  await look("harness-turn");
  await tapOn(page.getByRole("button", { name: "/run" }));
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "/run ");

  await send("edit");
  await see("wants to change a file");
  await look("harness-permission");
  await tap("Allow");
  await see(/the-allow_once/);
  await send("crash");
  await see("Tiny has crashed");
  await look("harness-fault");

  await choose("Settings");
  await page.getByLabel("Tiny’s mode").selectOption("plan");
  await page.getByLabel("When it asks for permission").selectOption("edits");
  await look("harness-settings");
  await tap("Save");
  await see("What it has not committed yet");
  await look("harness-agent");
  const { mode, autonomy } = await server.api("GET", "/agents/Assistant");
  assert.deepEqual([mode, autonomy], ["plan", "edits"]);
});

test("opencode's request for permission is answered on the page, and Changes shows what it has done", async (t) => {
  const { page, model, server, tap, see, look, choose, signIn } = await setUp(t, { variables: () => forDownloads });
  server.cli(["provider", "add", "test", "--kind", "openai-chat", "--base-url", `${model.url}/v1`], KEY);
  server.cli(["harness", "install", "opencode"]);
  server.cli(["agent", "create", "Ada", "--harness", "opencode", "--model", "test/coder", "--egress", "listed"]);
  const setUpRepository = `git init -q -b main; printf 'def greet(name):\\n    print("Hello", name)\\n\\ngreet("you")\\n' >app.py; echo x >old.txt
    git add .; git commit -qm One; rm old.txt; echo '<b>Notes</b> on a line that is far too long for the screen of any phone' >notes.md`;
  server.cli(["exec", "Ada", "--", "bash", "-c", setUpRepository]);
  await signIn();
  await page.goto(`${server.origin}/agents/Ada`);
  const edit = { filePath: "/workspace/app.py", oldString: "Hello", newString: "Good morning" };
  await model.script({ text: "I will change the greeting.", calls: [["edit", JSON.stringify(edit)]] }, { text: "It is friendlier now." });
  await page.getByRole("textbox", { name: "Message" }).fill("Make it friendlier");
  await tap("Send");
  await page.locator(".approval ins", { hasText: "Good morning" }).waitFor({ timeout: 120_000 });
  await look("opencode-permission");
  await tap("Allow");
  await see("It is friendlier now.");
  await choose("Changes");
  await page.locator("ins", { hasText: 'print("Good morning", name)' }).waitFor();
  await see(/<b>Notes<\/b>/);
  await look("changes");
});

test("a preview has WebSockets, and its page can neither act as the user nor put another session in the place of theirs", async (t) => {
  const { page, server, tap, see, look } = await setUpAgent(t);
  const site = `require("http").createServer((_, response) => response.setHeader("content-type", "text/html").end("<h1>My app</h1>"))
    .on("upgrade", ({ headers }, socket) => {
      const accept = require("crypto").createHash("sha1").update(headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64");
      socket.write("HTTP/1.1 101 OK\\r\\nupgrade: websocket\\r\\nconnection: upgrade\\r\\nsec-websocket-accept: " + accept + "\\r\\n\\r\\n");
      socket.write(Buffer.from([0x81, 2, 104, 105]));
    }).listen(5173, "::1");`;
  const start = "cat >site.js; services add site node /workspace/site.js >&2; until tools preview 5173 2>/dev/null; do sleep 0.1; done";
  await page.goto(server.cli(["exec", "Ada", "--", "bash", "-c", start], site));
  await look("preview");
  const [preview] = await Promise.all([page.context().waitForEvent("page"), tap("Open the preview")]);
  await preview.getByText("My app").waitFor();
  const outcome = await preview.evaluate(async (ingle) => {
    const heard = await new Promise((resolve) => (new WebSocket(`ws://${location.host}/live`).onmessage = ({ data }) => resolve(data)));
    const cookies = document.cookie;
    for (const path of ["/", "/agents"]) document.cookie = `ingle_session=mine; path=${path}`;
    await fetch(`${ingle}/agents/Ada/delete`, { method: "POST", mode: "no-cors", credentials: "include" }).catch(() => {});
    const read = await fetch(`${ingle}/agents/Ada`, { credentials: "include" }).then(() => true, () => false);
    return { heard, cookies, read, opener: window.opener, isApart: location.origin !== ingle };
  }, server.origin);
  assert.deepEqual(outcome, { heard: "hi", cookies: "", read: false, opener: null, isApart: true });
  await page.goto(`${server.origin}/agents/Ada`);
  await see("Hello, I’m");

  // It crowds the cookie out, and sets one for an account of its own, while a form is open in Ingle.
  server.cli(["user", "add", "eve"]);
  const signedIn = await fetch(JSON.parse(server.cli(["link", "eve", "--json"])).url, { method: "POST", redirect: "manual" });
  const planted = signedIn.headers.get("set-cookie").split(";")[0];
  await Promise.all([page.waitForResponse(/\/hello$/), page.goto(`${server.origin}/account/devices`)]);
  const seen = await preview.evaluate((cookie) => {
    for (let count = 0; count < 400; count++) document.cookie = `filler${count}=1; path=/nowhere`;
    document.cookie = `${cookie}; path=/`;
    return document.cookie;
  }, planted);
  assert.equal(seen, planted);
  const byScript = await page.evaluate(async () => {
    const { post } = await import(new URL("net.js", document.querySelector("script[src*='app.js']").src).href);
    return post("/account/link").then(() => "It was done.", ({ message }) => message);
  });
  assert.match(byScript, /no longer signed in to your account/);
  await page.getByLabel("What the token is for").fill("Private");
  await tap("New token");
  await see("no longer signed in to your account");
  assert.equal(server.cli(["token", "list", "eve", "--json"]), "[]");
  await tap("Go to your agents");
  await see("put another account's session in this browser");
  await look("session-replaced");
  assert.equal(server.cli(["--as", "eve", "device", "list", "--json"]), "[]");

  await preview.goto(`${new URL(preview.url()).origin}/.ingle/enter/stale`);
  await preview.getByText("Follow its link in Ingle").waitFor();
});

test("a clone that fails leads to the secrets, and is tried again with a tap", async (t) => {
  const { page, server, tap, see, look, send, reaches } = await setUpAgent(t);
  await send("!git clone /tmp/app.git");
  await see("Try again");
  await look("clone-failed");
  await tap("Secrets");
  await see("Add a secret");
  await tap("Back");
  server.cli(["exec", "Ada", "--", "git", "init", "-q", "--bare", "/tmp/app.git"]);
  await tap("Try again");
  await page.locator(".worked").waitFor();
  await reaches("idle");
  assert.equal(await page.getByRole("button", { name: "Try again" }).count(), 0);
});
