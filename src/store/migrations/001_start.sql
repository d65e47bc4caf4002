-- Times are milliseconds since 1970. Secrets that are only ever compared are kept as SHA-256 digests.

-- Decisions that hold for the whole box, such as its driver.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- auth/

CREATE TABLE users (
    id           TEXT PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    role         TEXT NOT NULL,
    created_at   INTEGER NOT NULL,
    signed_in_at INTEGER
) STRICT;

CREATE TABLE links (
    digest      TEXT PRIMARY KEY,
    code_digest TEXT NOT NULL UNIQUE,
    owner_id    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    expires_at  INTEGER NOT NULL
) STRICT;

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    owner_id   TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
    digest     TEXT PRIMARY KEY,
    owner_id   TEXT REFERENCES users ON DELETE CASCADE,
    data       TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE audit (
    id      INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    user_id TEXT REFERENCES users ON DELETE SET NULL,
    action  TEXT NOT NULL,
    detail  TEXT NOT NULL
) STRICT;

-- model/

CREATE TABLE providers (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users,
    name       TEXT NOT NULL UNIQUE COLLATE NOCASE,
    kind       TEXT NOT NULL,
    base_url   TEXT NOT NULL,
    sealed_key BLOB NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

-- The members who may use a provider. Admins may use all.
CREATE TABLE provider_grants (
    provider_id TEXT NOT NULL REFERENCES providers ON DELETE CASCADE,
    user_id     TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    PRIMARY KEY (provider_id, user_id)
) STRICT;

-- One row for each model call. It outlives its agent and its provider, because the money was spent.
CREATE TABLE usage (
    id                 INTEGER PRIMARY KEY,
    at                 INTEGER NOT NULL,
    owner_id           TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    agent_id           TEXT,
    model              TEXT NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    estimated          INTEGER NOT NULL
) STRICT;
CREATE INDEX usage_by_agent ON usage (agent_id, at);

-- machine/

CREATE TABLE machines (
    id       TEXT PRIMARY KEY,
    owner_id TEXT NOT NULL REFERENCES users,
    hostname TEXT NOT NULL,
    settings TEXT NOT NULL,
    -- The image under its system disk. Null until it first boots.
    image    TEXT,
    -- Why it last failed. Null once it has run again.
    failure  TEXT
) STRICT;

-- agent/

CREATE TABLE agents (
    id           TEXT PRIMARY KEY,
    owner_id     TEXT NOT NULL REFERENCES users,
    name         TEXT NOT NULL COLLATE NOCASE,
    instructions TEXT NOT NULL,
    -- PROVIDER/MODEL
    model        TEXT,
    machine_id   TEXT NOT NULL UNIQUE REFERENCES machines,
    created_at   INTEGER NOT NULL,
    UNIQUE (owner_id, name)
) STRICT;

CREATE TABLE conversations (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    title      TEXT NOT NULL,
    -- The system prompt and tools, frozen when it starts.
    preamble   TEXT NOT NULL,
    -- These three follow from the events, and change in the same transaction.
    state      TEXT NOT NULL,
    last_seq   INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    -- For a client of the OpenAI-compatible endpoint: the digest of the history that it will send next.
    thread     TEXT
) STRICT;
CREATE INDEX conversations_by_agent ON conversations (agent_id, updated_at);
CREATE INDEX conversations_unfinished ON conversations (state) WHERE state != 'idle';
CREATE INDEX conversations_by_thread ON conversations (agent_id, thread) WHERE thread IS NOT NULL;

CREATE TABLE events (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq             INTEGER NOT NULL,
    at              INTEGER NOT NULL,
    body            TEXT NOT NULL,
    PRIMARY KEY (conversation_id, seq)
) STRICT;

CREATE TRIGGER events_are_append_only BEFORE UPDATE ON events
BEGIN
    SELECT RAISE(ABORT, 'events are append-only');
END;
