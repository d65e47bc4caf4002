-- auth/

ALTER TABLE tokens ADD COLUMN name TEXT NOT NULL DEFAULT '';

-- An invitation's row outlives its expiry: for as long as it is here, nobody has ever been that user.
ALTER TABLE links ADD COLUMN is_invitation INTEGER NOT NULL DEFAULT 0;

CREATE TABLE passkeys (
    id            TEXT PRIMARY KEY,
    owner_id      TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    credential_id TEXT NOT NULL UNIQUE,
    -- As webauthn-rs writes it.
    credential    TEXT NOT NULL,
    name          TEXT NOT NULL,
    -- The host name that it works at.
    host          TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    used_at       INTEGER
) STRICT;

-- A session names its device, and is good only while that has a row.
CREATE TABLE devices (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    name       TEXT NOT NULL,
    passkey_id TEXT REFERENCES passkeys ON DELETE SET NULL,
    -- The last one that it reported.
    time_zone  TEXT,
    created_at INTEGER NOT NULL,
    seen_at    INTEGER NOT NULL
) STRICT;
INSERT INTO devices
    SELECT substr(digest, 1, 16), owner_id, 'A browser', NULL, NULL, expires_at - 7776000000, expires_at - 7776000000
    FROM sessions WHERE owner_id IS NOT NULL;
UPDATE sessions SET data = json_set(data, '$.device', substr(digest, 1, 16)) WHERE owner_id IS NOT NULL;

-- notify/

CREATE TABLE push_key (
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE push_subscriptions (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    -- Null for one that a program made.
    device_id  TEXT REFERENCES devices ON DELETE CASCADE,
    endpoint   TEXT NOT NULL UNIQUE,
    keys       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    -- Why the last push did not get through.
    failure    TEXT
) STRICT;

CREATE TABLE quiet_hours (
    owner_id TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    hours    TEXT NOT NULL
) STRICT;

-- What has yet to be sent. A row takes the place of one with the same tag.
CREATE TABLE pushes (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    subscription_id TEXT NOT NULL REFERENCES push_subscriptions ON DELETE CASCADE,
    topic           TEXT NOT NULL,
    place           INTEGER NOT NULL,
    tag             TEXT NOT NULL,
    notice          TEXT NOT NULL,
    due_at          INTEGER NOT NULL,
    tries           INTEGER NOT NULL,
    UNIQUE (subscription_id, tag)
) STRICT;

-- model/

CREATE TABLE prices (
    provider_id TEXT NOT NULL REFERENCES providers ON DELETE CASCADE,
    model       TEXT NOT NULL,
    price       TEXT NOT NULL,
    PRIMARY KEY (provider_id, model)
) STRICT;

-- In millionths of a dollar, at the price of the time. Null if the model had none.
ALTER TABLE usage ADD COLUMN cost INTEGER;

-- agent/

ALTER TABLE conversations ADD COLUMN is_archived INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN last_line TEXT NOT NULL DEFAULT '';
-- The last event that is news to the user, and the last that they have seen.
ALTER TABLE conversations ADD COLUMN news_seq INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN read_seq INTEGER NOT NULL DEFAULT 0;
UPDATE conversations SET last_line = title;
CREATE INDEX conversations_unread ON conversations (agent_id) WHERE news_seq > read_seq;

-- The key that a sender gave a message, by which a second copy of it is known.
CREATE TABLE message_keys (
    owner_id        TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    key             TEXT NOT NULL,
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq             INTEGER NOT NULL,
    PRIMARY KEY (owner_id, key)
) STRICT;
CREATE INDEX message_keys_by_conversation ON message_keys (conversation_id);

-- A row stays after its file has been sent, so that no later upload takes that name in the machine.
CREATE TABLE uploads (
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    name       TEXT NOT NULL,
    -- Null once it has been sent.
    file       TEXT,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (agent_id, name)
) STRICT;

-- What each conversation keeps in its agent's file store.
CREATE TABLE conversation_files (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    digest          TEXT NOT NULL,
    PRIMARY KEY (conversation_id, digest)
) STRICT;
CREATE INDEX conversation_files_by_digest ON conversation_files (digest);
INSERT OR IGNORE INTO conversation_files
    SELECT conversation_id, body ->> 'image' FROM events WHERE body ->> 'image' IS NOT NULL;
