-- auth/

-- An IANA name. Null for the server's own.
ALTER TABLE users ADD COLUMN time_zone TEXT;

-- memory/

-- The notes themselves are in git. An agent with no row here has the defaults.
CREATE TABLE memories (
    agent_id     TEXT PRIMARY KEY REFERENCES agents ON DELETE CASCADE,
    settings     TEXT NOT NULL DEFAULT '{}',
    -- Goes up when the machine's copy must be replaced without being read.
    edition      INTEGER NOT NULL DEFAULT 0,
    remote       TEXT,
    -- Commits that a forget has replaced, by which a history from before it is known.
    replaced     TEXT NOT NULL
) STRICT;

-- What is to be done for a memory, and when. One task sleeps until the earliest.
CREATE TABLE memory_chores (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    chore    TEXT NOT NULL,
    due_at   INTEGER NOT NULL,
    -- The earliest that it has been asked for since it last began.
    wanted_at INTEGER,
    -- When it first became necessary, and why it last failed.
    since    INTEGER NOT NULL,
    failure  TEXT,
    PRIMARY KEY (agent_id, chore)
) STRICT;

-- agent/

-- Events that have a phrase that was forgotten. They stay in their conversation, and are not searched.
CREATE TABLE forgotten_events (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq             INTEGER NOT NULL,
    PRIMARY KEY (conversation_id, seq)
) STRICT;
