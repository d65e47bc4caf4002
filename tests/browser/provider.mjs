// Real servers for mail and a calendar, on loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const PASSWORD = "an app password";

/** Its ports are below those that the system hands out. */
export const OFFSET = 21_000;

export function scratchFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "ingle-"));
  t.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** With one mail in the inbox, and one event in March 2037. */
export async function startProvider(t, offset = OFFSET) {
  const folder = scratchFolder(t);
  writeFileSync(join(folder, "password"), PASSWORD);
  const child = spawn(join(import.meta.dirname, "../support/provider"), [folder, "127.0.0.1", offset], { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.stdin.end());
  await once(child.stdout, "data");
  writeFileSync(join(folder, "mail/me/new/1"), "From: Jo <jo@example.com>\nTo: me@example.com\nSubject: Dinner on Friday\nMessage-ID: <a@example.com>\n\nCan you come?\n");
  const dav = async (method, path, body) => {
    const headers = { authorization: `Basic ${btoa(`me@example.com:${PASSWORD}`)}` };
    assert.ok((await fetch(`http://127.0.0.1:${offset + 5232}/me@example.com/${path}`, { method, headers, body })).ok);
  };
  await dav("MKCALENDAR", "Home/");
  await dav("PUT", "Home/a.ics", "BEGIN:VCALENDAR\nVERSION:2.0\nBEGIN:VEVENT\nUID:a\nSUMMARY:Dentist\nDTSTART:20370302T090000Z\nDURATION:PT1H\nEND:VEVENT\nEND:VCALENDAR\n");
  const inbox = join(folder, "mail/jo/new");
  const received = () => readdirSync(inbox).map((name) => readFileSync(join(inbox, name), "utf8"));
  return { folder, received };
}
