-- gateway/

-- A machine with no row here is let nowhere.
CREATE TABLE egress (
    machine_id TEXT PRIMARY KEY REFERENCES machines ON DELETE CASCADE,
    mode       TEXT NOT NULL
) STRICT;
INSERT INTO egress SELECT id, 'ask' FROM machines;

CREATE TABLE rules (
    id         TEXT PRIMARY KEY,
    machine_id TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    effect     TEXT NOT NULL,
    target     TEXT NOT NULL,
    -- For a service on the LAN: where it is, and the certificate to trust for it.
    address    TEXT,
    ca         TEXT,
    -- For a rule about writing with a secret, and not about connecting.
    secret     TEXT,
    request    TEXT,
    once       INTEGER NOT NULL,
    -- Names the work that it lasts as long as.
    scope      TEXT,
    expires_at INTEGER,
    created_at INTEGER NOT NULL
) STRICT;
CREATE INDEX rules_by_machine ON rules (machine_id);

CREATE TABLE secrets (
    owner_id     TEXT NOT NULL REFERENCES users,
    machine_id   TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    name         TEXT NOT NULL,
    placeholder  TEXT NOT NULL,
    sealed_value BLOB NOT NULL,
    binding      TEXT NOT NULL,
    updated_at   INTEGER NOT NULL,
    PRIMARY KEY (machine_id, name)
) STRICT;

-- Connections that went the same way within a minute share a row.
CREATE TABLE network_log (
    id          INTEGER PRIMARY KEY,
    machine_id  TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    minute      INTEGER NOT NULL,
    host        TEXT NOT NULL,
    port        INTEGER NOT NULL,
    decision    TEXT NOT NULL,
    rule        TEXT NOT NULL,
    connections INTEGER NOT NULL,
    sent        INTEGER NOT NULL,
    received    INTEGER NOT NULL,
    secrets     TEXT NOT NULL,
    UNIQUE (machine_id, minute, host, port, decision, rule)
) STRICT;
CREATE INDEX network_log_by_age ON network_log (minute);

-- agent/

-- Which tools it may use, and which further models its programs may.
ALTER TABLE agents ADD COLUMN powers TEXT NOT NULL DEFAULT '{}';

CREATE TABLE approvals (
    id              TEXT PRIMARY KEY,
    owner_id        TEXT NOT NULL REFERENCES users,
    agent_id        TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    -- Null if no conversation was working when it was asked.
    conversation_id TEXT REFERENCES conversations ON DELETE CASCADE,
    -- The tool call that waits for it, if one does.
    call            INTEGER,
    question        TEXT NOT NULL,
    created_at      INTEGER NOT NULL,
    answer          TEXT,
    answered_at     INTEGER,
    -- A `once` for the `tools` command that has yet to be used.
    is_unspent      INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX approvals_by_agent ON approvals (agent_id, answer);
CREATE INDEX approvals_pending ON approvals (owner_id) WHERE answer IS NULL;
