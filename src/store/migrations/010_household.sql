-- model/

-- The preset that a provider was made from, and its extra headers as sealed JSON. Either may be null.
ALTER TABLE providers ADD COLUMN preset TEXT;
ALTER TABLE providers ADD COLUMN sealed_headers BLOB;

-- The prices that providers themselves give. One in `prices`, which an admin has set, comes first.
CREATE TABLE listed_prices (
    provider_id TEXT NOT NULL REFERENCES providers ON DELETE CASCADE,
    model       TEXT NOT NULL,
    price       TEXT NOT NULL,
    PRIMARY KEY (provider_id, model)
) STRICT;

-- The day that a user's calls count towards. It ends when it was going to, even if they change their time zone.
CREATE TABLE budget_days (
    owner_id TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    day      TEXT NOT NULL,
    ends_at  INTEGER NOT NULL
) STRICT;

-- redact/

-- What each agent has been made to forget. A fingerprint finds the words again, but does not hold them.
CREATE TABLE forgotten_text (
    agent_id    TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    digest      TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    PRIMARY KEY (agent_id, digest)
) STRICT;

-- memory/

-- Every forget. One that is not done is carried out at the next start.
CREATE TABLE forgets (
    id       TEXT PRIMARY KEY,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    target   TEXT NOT NULL,
    is_done  INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX forgets_by_agent ON forgets (agent_id);

-- The ids that forgets have given to commits and trees. A commit that was forgotten whole has none.
CREATE TABLE rewritten_objects (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    kind     TEXT NOT NULL,
    old_id   TEXT NOT NULL,
    new_id   TEXT,
    PRIMARY KEY (agent_id, old_id)
) STRICT;
CREATE INDEX rewritten_objects_by_new_id ON rewritten_objects (agent_id, kind, new_id);

-- How often the history has been rewritten, and the sealed paths of the files that the machine still has as they were.
ALTER TABLE memories ADD COLUMN rewrites INTEGER NOT NULL DEFAULT 0;
ALTER TABLE memories ADD COLUMN stale_files BLOB;

-- A call or a result that is about a forgotten note is not shown to the model either.
ALTER TABLE forgotten_events ADD COLUMN is_hidden INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER events_are_append_only;

-- A turn that called a tool may have changed files. It has no restore point, so an undo must not say that it took them back.
UPDATE events SET body = json_set(body, '$.changed', json('true')) WHERE (conversation_id, seq) IN (
    SELECT conversation_id, seq FROM (
        SELECT conversation_id, seq, body ->> 'kind' AS kind,
            lag(body ->> 'kind') OVER (PARTITION BY conversation_id ORDER BY seq) AS kind_before
        FROM events WHERE body ->> 'kind' IN ('tool_call', 'turn_end'))
    WHERE kind = 'turn_end' AND kind_before = 'tool_call');

-- A forget empties the events that only quote notes to the model. No other event ever changes.
CREATE TRIGGER events_are_append_only BEFORE UPDATE ON events
WHEN OLD.body ->> 'kind' NOT IN ('notes', 'corrections', 'recalled') OR NEW.body != json_set(OLD.body, '$.text', '')
BEGIN
    SELECT RAISE(ABORT, 'events are append-only');
END;

-- These prompts may quote what has been forgotten. An empty one is made again at the conversation's next request.
UPDATE conversations SET preamble = json_set(preamble, '$.system', '')
WHERE agent_id IN (SELECT agent_id FROM memories WHERE edition > 0);

-- http/

-- What a request with a key was answered, for its repeats. The id is a hash of the user's id and the key.
CREATE TABLE kept_answers (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    created_at INTEGER NOT NULL,
    sealed     BLOB NOT NULL
) STRICT;
CREATE INDEX kept_answers_by_owner ON kept_answers (owner_id);
CREATE INDEX kept_answers_by_age ON kept_answers (created_at);

-- auth/

-- Those who have been invited and have yet to use their account. Only they can be invited again.
CREATE TABLE invitees (
    owner_id TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE
) STRICT;
-- Disabling used to delete an invitation, so those who lost theirs in that way are found by the audit log.
INSERT INTO invitees SELECT id FROM users
    WHERE id IN (SELECT owner_id FROM links WHERE is_invitation)
    OR (signed_in_at IS NULL
        AND id NOT IN (SELECT owner_id FROM tokens)
        AND NOT EXISTS (SELECT 1 FROM audit WHERE user_id = users.id AND action = 'create_token')
        AND EXISTS (SELECT 1 FROM audit WHERE action = 'invite' AND detail = users.name AND at >= users.created_at));

-- A link that has been used. Until it expires, the browser that used it may send it again, and gets the same device.
CREATE TABLE spent_links (
    digest         TEXT PRIMARY KEY,
    code_digest    TEXT NOT NULL,
    -- Null if the browser sent no key.
    browser_digest TEXT,
    device_id      TEXT NOT NULL REFERENCES devices ON DELETE CASCADE,
    is_invitation  INTEGER NOT NULL,
    expires_at     INTEGER NOT NULL
) STRICT;

-- audit.rs

-- The machine that an entry names, so that the name can be taken out when its agent is deleted.
ALTER TABLE audit ADD COLUMN machine_id TEXT;
UPDATE audit SET machine_id = (
    SELECT id FROM machines WHERE owner_id = audit.user_id AND instr(audit.detail, hostname || ': ') = 1)
    WHERE action IN ('set_secret', 'remove_secret', 'set_login', 'remove_login', 'add_rule', 'remove_rule', 'set_egress_mode');
UPDATE audit SET machine_id = (
    SELECT machine_id FROM agents JOIN users ON users.id = owner_id WHERE audit.detail = users.name || ': ' || agents.name)
    WHERE action IN ('start_machine', 'suspend_machine', 'stop_machine');

-- backup/

-- What came from a backup, and lets nobody in until an admin has confirmed it: the ids of devices and passkeys, and the
-- digests of tokens and of webhooks' secrets.
CREATE TABLE held_credentials (
    credential TEXT PRIMARY KEY
) STRICT;

-- The record of a backup names each machine that it left out, in a JSON string that begins "USER/AGENT: ".
CREATE TRIGGER backups_forget_an_agent BEFORE DELETE ON agents
BEGIN
    UPDATE backups SET outcome = replace(outcome,
        rtrim(json_quote((SELECT name FROM users WHERE id = old.owner_id) || '/' || old.name || ': '), '"'),
        '"a deleted agent: ');
END;
CREATE TRIGGER backups_forget_a_profile BEFORE DELETE ON machines
    WHEN EXISTS (SELECT 1 FROM profiles WHERE machine_id = old.id AND name IS NOT NULL)
BEGIN
    UPDATE backups SET outcome = replace(outcome,
        rtrim(json_quote((SELECT name FROM users WHERE id = old.owner_id) || '/browser '
            || (SELECT name FROM profiles WHERE machine_id = old.id) || ': '), '"'),
        '"a deleted browser profile: ');
END;

-- admin/

-- What users who have been deleted had cost, all together, in each half hour.
CREATE TABLE deleted_users_usage (
    at            INTEGER NOT NULL,
    calls         INTEGER NOT NULL,
    cost          INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    machine_ms    INTEGER NOT NULL
) STRICT;

-- machine/

-- How many times a disposable machine has lost its disks.
ALTER TABLE machines ADD COLUMN wipes INTEGER NOT NULL DEFAULT 0;

-- admin/

-- The most that a user's machines may have between them. Null is the default.
CREATE TABLE quotas (
    owner_id   TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    memory_mib INTEGER,
    disk_mib   INTEGER,
    processes  INTEGER
) STRICT;

-- agent/

-- The tasks whose files are on a disposable machine's disks, for as long as `wipes` is still the machine's.
-- A row outlives its conversation, because the files do.
CREATE TABLE disposable_tasks (
    machine_id      TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    conversation_id TEXT NOT NULL,
    run             INTEGER NOT NULL,
    wipes           INTEGER NOT NULL,
    generation      TEXT NOT NULL,
    PRIMARY KEY (machine_id, conversation_id)
) STRICT;

-- gateway/

-- An allow for a secret's writes names a method and a path. Those that name none were for every write, so they ask again.
DELETE FROM rules WHERE secret IS NOT NULL AND request IS NULL;

-- conversation/

-- The prompts that a conversation has had. Each held for the events up to `last_seq`, after those of the one before it.
CREATE TABLE earlier_prompts (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    last_seq        INTEGER NOT NULL,
    preamble        TEXT NOT NULL,
    PRIMARY KEY (conversation_id, last_seq)
) STRICT;

-- An agent's settings are stored under the names that the API gives them. What is fixed when it is made has columns.
ALTER TABLE agents RENAME COLUMN tuning TO settings;
ALTER TABLE agents ADD COLUMN harness TEXT;
ALTER TABLE agents ADD COLUMN repository TEXT;
UPDATE agents SET
    harness = settings ->> 'harness',
    repository = settings ->> 'repository',
    settings = json_patch('{}', json_object(
        'fallback_model', settings ->> 'fallback',
        'context_window', settings ->> 'window',
        'max_steps', settings ->> 'most_steps',
        'mode', settings ->> 'mode',
        'autonomy', settings ->> 'autonomy'
    ));

-- Each `rewound` event. One that is live folds away the events after `to_seq` and before itself.
CREATE TABLE rewinds (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq             INTEGER NOT NULL,
    to_seq          INTEGER NOT NULL,
    is_live         INTEGER NOT NULL,
    PRIMARY KEY (conversation_id, seq)
) STRICT;

CREATE VIEW live_events AS SELECT * FROM events WHERE NOT EXISTS (
    SELECT 1 FROM rewinds WHERE rewinds.conversation_id = events.conversation_id AND is_live
        AND rewinds.seq > events.seq AND to_seq < events.seq);

-- For a fork's conversation, those that it is a copy of. The timeline knows its earlier turns by them.
ALTER TABLE conversations ADD COLUMN earlier_ids TEXT NOT NULL DEFAULT '[]';

-- point/

CREATE TABLE restore_points (
    number              INTEGER PRIMARY KEY AUTOINCREMENT,
    id                  TEXT NOT NULL UNIQUE,
    agent_id            TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    created_at          INTEGER NOT NULL,
    cause               TEXT NOT NULL,
    -- For a turn's point. `turn` is null until that has ended.
    conversation_id     TEXT REFERENCES conversations ON DELETE SET NULL,
    turn                INTEGER,
    -- A clone. Null if the machine had no disks, or if `failure` says why they could not be cloned.
    disks               TEXT,
    failure             TEXT,
    memory_commit       TEXT NOT NULL,
    -- The same two as the turn left them.
    disks_after         TEXT,
    memory_commit_after TEXT
) STRICT;
CREATE INDEX restore_points_by_agent ON restore_points (agent_id, number);
CREATE INDEX restore_points_by_conversation ON restore_points (conversation_id, turn);

-- Where a conversation stood at a point, noted when it first moves on from there. So a point costs the same however many
-- conversations there are. A row outlives its point, since it may hold for earlier points too.
CREATE TABLE places (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    point_number    INTEGER NOT NULL,
    seq             INTEGER NOT NULL,
    PRIMARY KEY (conversation_id, point_number)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER conversations_note_their_place AFTER UPDATE OF last_seq ON conversations WHEN new.last_seq > old.last_seq
BEGIN
    INSERT OR IGNORE INTO places (conversation_id, point_number, seq)
        SELECT old.id, number, old.last_seq FROM restore_points WHERE agent_id = old.agent_id ORDER BY number DESC LIMIT 1;
END;

-- app/

-- The undos that can be redone. Each has the point from just before it, or else the one conversation that it rewound.
CREATE TABLE undos (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id        TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    point_id        TEXT REFERENCES restore_points (id) ON DELETE CASCADE,
    conversation_id TEXT REFERENCES conversations ON DELETE CASCADE,
    last_seq        INTEGER,
    -- The commit that took that conversation's turns out of the timeline.
    records_commit  TEXT
) STRICT;
CREATE INDEX undos_by_agent ON undos (agent_id);
CREATE INDEX undos_by_point ON undos (point_id);
CREATE INDEX undos_by_conversation ON undos (conversation_id);

-- What is left to do of an undo whose conversations have been rewound. The next start finishes it.
CREATE TABLE unfinished_undos (
    agent_id TEXT PRIMARY KEY REFERENCES agents ON DELETE CASCADE,
    work     TEXT NOT NULL
) STRICT;

-- A fork whose files are being made. If it is cut off, the next start removes them.
CREATE TABLE unfinished_forks (
    agent_id   TEXT PRIMARY KEY,
    machine_id TEXT NOT NULL
) STRICT;

-- connection/

CREATE TABLE connections (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    name       TEXT NOT NULL COLLATE NOCASE,
    settings   TEXT NOT NULL,
    -- What the prompt says of it.
    advice     TEXT NOT NULL,
    -- Its password, key or tokens.
    sealed     BLOB NOT NULL,
    -- Why it can't be used until its owner has mended it.
    failure    TEXT,
    created_at INTEGER NOT NULL,
    UNIQUE (owner_id, name)
) STRICT;

-- Here and below, an agent is known by its machine.
CREATE TABLE connection_grants (
    connection_id TEXT NOT NULL REFERENCES connections ON DELETE CASCADE,
    machine_id    TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    level         TEXT NOT NULL,
    granted_at    INTEGER NOT NULL,
    PRIMARY KEY (machine_id, connection_id)
) STRICT;

-- What an answer of "always" or "for an hour" has allowed: one kind of act on one target, in words.
CREATE TABLE connection_allowances (
    id            TEXT PRIMARY KEY,
    connection_id TEXT NOT NULL,
    machine_id    TEXT NOT NULL,
    target        TEXT NOT NULL,
    expires_at    INTEGER,
    created_at    INTEGER NOT NULL,
    UNIQUE (machine_id, connection_id, target),
    FOREIGN KEY (machine_id, connection_id) REFERENCES connection_grants ON DELETE CASCADE
) STRICT;

-- All that was done with a connection, and all that is still to be done.
CREATE TABLE connection_records (
    id              TEXT PRIMARY KEY,
    connection_id   TEXT NOT NULL REFERENCES connections ON DELETE CASCADE,
    machine_id      TEXT REFERENCES machines ON DELETE SET NULL,
    conversation_id TEXT REFERENCES conversations ON DELETE SET NULL,
    at              INTEGER NOT NULL,
    state           TEXT NOT NULL,
    summary         TEXT NOT NULL,
    -- Equal reads that follow each other share a row.
    times           INTEGER NOT NULL DEFAULT 1,
    -- What is to be done. Null once that can no longer be needed.
    act             TEXT,
    -- Tells an act that is asked for a second time.
    fingerprint     TEXT,
    -- Until then the same act is refused. It is the end of time while the server counts the minutes itself.
    guarded_until   INTEGER,
    is_edited       INTEGER NOT NULL DEFAULT 0,
    outcome         TEXT,
    -- The path of a folder's file whose old version can be brought back.
    kept_path       TEXT
) STRICT;
CREATE INDEX connection_records_by_age ON connection_records (connection_id, at);
CREATE INDEX connection_records_by_machine ON connection_records (machine_id, at);
CREATE INDEX connection_records_by_conversation ON connection_records (conversation_id);
CREATE INDEX connection_records_by_guard ON connection_records (guarded_until) WHERE guarded_until IS NOT NULL;
CREATE INDEX connection_records_with_acts ON connection_records (state) WHERE act IS NOT NULL;

-- The bytes that an act will send, taken out of the machine before the user is asked.
CREATE TABLE held_files (
    connection_id TEXT NOT NULL REFERENCES connections ON DELETE CASCADE,
    digest        TEXT NOT NULL,
    held_at       INTEGER NOT NULL,
    content       BLOB NOT NULL,
    PRIMARY KEY (connection_id, digest)
) STRICT;

-- gateway/

-- A secret whose value is a connection's token.
CREATE TABLE lent_tokens (
    machine_id      TEXT NOT NULL,
    connection_id   TEXT NOT NULL,
    connection_name TEXT NOT NULL,
    name            TEXT NOT NULL,
    placeholder     TEXT NOT NULL,
    binding         TEXT NOT NULL,
    updated_at      INTEGER NOT NULL,
    is_read_only    INTEGER NOT NULL,
    PRIMARY KEY (machine_id, connection_id),
    FOREIGN KEY (machine_id, connection_id) REFERENCES connection_grants ON DELETE CASCADE
) STRICT;

-- browser/

-- The grants from before there were levels allowed everything.
ALTER TABLE profile_grants ADD COLUMN level TEXT NOT NULL DEFAULT 'act';

-- schedule/

-- What a watch looks at, and what it saw when it last did. Both are null for a schedule that is no watch.
ALTER TABLE schedules ADD COLUMN watch TEXT;
ALTER TABLE schedules ADD COLUMN seen TEXT;

-- agent/

-- The people, other than its owner, whom an agent is shared with.
CREATE TABLE shares (
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    user_id    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (agent_id, user_id)
) STRICT;

CREATE INDEX shares_by_user ON shares (user_id);

-- Nothing of a disabled user's runs, for anyone.
CREATE VIEW live_shares AS SELECT shares.* FROM shares JOIN agents ON agents.id = agent_id JOIN users ON users.id = owner_id
    WHERE NOT is_disabled;

-- Sharing an agent suspends these, until their owners confirm them.
ALTER TABLE connection_grants ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE profile_grants ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE secrets ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE logins ADD COLUMN is_suspended INTEGER NOT NULL DEFAULT 0;

-- connection/

-- `label` is what the agent calls the connection. Two of its people may each have one with the same name.
CREATE VIEW live_connection_grants AS
    SELECT connection_id, machine_id, level, granted_at, iif(c.owner_id = m.owner_id, c.name, c.name || '@' || u.name) AS label
    FROM connection_grants JOIN connections c ON c.id = connection_id JOIN machines m ON m.id = machine_id
        JOIN users u ON u.id = c.owner_id
    WHERE NOT is_suspended AND (c.owner_id = m.owner_id OR NOT u.is_disabled);

-- conversation/

-- Who asked for the latest turn, and who is to hear of it. Null is the agent's owner.
ALTER TABLE conversations ADD COLUMN asker_id TEXT;
ALTER TABLE conversations ADD COLUMN recipient_id TEXT;

-- How far each person has read each conversation. With no row, there is nothing that they have missed.
CREATE TABLE read_marks (
    conversation_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    user_id         TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    read_seq        INTEGER NOT NULL,
    is_unread       INTEGER NOT NULL,
    PRIMARY KEY (conversation_id, user_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX read_marks_unread ON read_marks (user_id) WHERE is_unread;

INSERT INTO read_marks (conversation_id, user_id, read_seq, is_unread)
    SELECT id, owner_id, read_seq, news_seq > read_seq FROM conversations;
DROP INDEX conversations_unread;
ALTER TABLE conversations DROP COLUMN read_seq;

-- schedule/

-- Who hears of its runs. Null is whoever asked for it, who is its `owner_id`.
ALTER TABLE schedules ADD COLUMN recipient_id TEXT;

-- channel/

CREATE TABLE channels (
    id            TEXT PRIMARY KEY,
    owner_id      TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    -- A bot's user name, or a mailbox's address.
    name          TEXT NOT NULL UNIQUE COLLATE NOCASE,
    kind          TEXT NOT NULL,
    -- For a bot: its token, and whether Telegram shows it all of a group's messages.
    sealed_token  BLOB,
    reads_groups  INTEGER NOT NULL DEFAULT 0,
    -- For a mailbox.
    agent_id      TEXT REFERENCES agents ON DELETE CASCADE,
    connection_id TEXT REFERENCES connections ON DELETE CASCADE,
    -- How far it has been read, in its service's terms.
    position      TEXT,
    failure       TEXT,
    created_at    INTEGER NOT NULL
) STRICT;

-- Which account at a channel's service is which user.
CREATE TABLE pairings (
    id         TEXT PRIMARY KEY,
    channel_id TEXT NOT NULL REFERENCES channels ON DELETE CASCADE,
    user_id    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    -- A Telegram user's number, or a mail address.
    address    TEXT NOT NULL COLLATE NOCASE,
    label      TEXT NOT NULL,
    -- What a mail must carry, to prove that it is theirs.
    sealed_key BLOB,
    -- The last thing that went wrong for them.
    remark     TEXT,
    created_at INTEGER NOT NULL,
    UNIQUE (channel_id, address)
) STRICT;

CREATE VIEW live_pairings AS SELECT pairings.* FROM pairings JOIN users ON users.id = user_id
    WHERE NOT is_disabled AND pairings.id NOT IN (SELECT credential FROM held_credentials);

CREATE TABLE pairing_codes (
    channel_id TEXT NOT NULL REFERENCES channels ON DELETE CASCADE,
    user_id    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    digest     TEXT NOT NULL UNIQUE,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (channel_id, user_id)
) STRICT;

CREATE TABLE chats (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    channel_id      TEXT NOT NULL REFERENCES channels ON DELETE CASCADE,
    address         TEXT NOT NULL,
    -- In a group that has topics. Otherwise 0.
    topic           INTEGER NOT NULL,
    -- Null for a group.
    pairing_id      TEXT REFERENCES pairings ON DELETE CASCADE,
    -- Where its next message goes.
    agent_id        TEXT REFERENCES agents ON DELETE SET NULL,
    conversation_id TEXT REFERENCES conversations ON DELETE SET NULL,
    UNIQUE (channel_id, address, topic)
) STRICT;

CREATE INDEX chats_by_conversation ON chats (conversation_id);

-- The conversations whose answers go to a chat, until someone takes them up in the app.
CREATE TABLE chat_links (
    conversation_id TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    chat_id         INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
    asker_id        TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    -- The last event that has been put in the outbox, or passed over.
    sent_seq        INTEGER NOT NULL,
    reply_to        TEXT NOT NULL
) STRICT;

-- Which conversation or question a message in a chat is part of, so that a reply to it finds its way.
CREATE TABLE chat_messages (
    chat_id         INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
    external_id     TEXT NOT NULL,
    conversation_id TEXT REFERENCES conversations ON DELETE CASCADE,
    approval_id     TEXT,
    PRIMARY KEY (chat_id, external_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX chat_messages_by_conversation ON chat_messages (conversation_id);
CREATE INDEX chat_messages_by_approval ON chat_messages (approval_id) WHERE approval_id IS NOT NULL;

CREATE TABLE inbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    channel_id  TEXT NOT NULL REFERENCES channels ON DELETE CASCADE,
    -- The same for each copy of a message.
    key         TEXT NOT NULL,
    -- Messages in one lane are dealt with in order.
    lane        TEXT NOT NULL,
    -- Messages with the same one are handed over as one.
    batch       TEXT NOT NULL,
    -- Null once it has been dealt with. The row stays for a while, to know a second copy by.
    content     TEXT,
    tries       INTEGER NOT NULL DEFAULT 0,
    due_at      INTEGER NOT NULL,
    UNIQUE (channel_id, key)
) STRICT;

CREATE INDEX inbox_waiting ON inbox (channel_id, lane) WHERE content IS NOT NULL;
CREATE INDEX inbox_by_age ON inbox (due_at);

CREATE TABLE outbox (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    chat_id         INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
    -- It is sent only while this person may use this agent.
    user_id         TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    agent_id        TEXT REFERENCES agents ON DELETE CASCADE,
    conversation_id TEXT REFERENCES conversations ON DELETE CASCADE,
    -- For a notification, the event that it tells of, or 0. Null for anything else.
    notified_seq    INTEGER,
    item            TEXT NOT NULL,
    -- It may have left. One that is found so at a start is not sent again.
    is_sending      INTEGER NOT NULL DEFAULT 0,
    tries           INTEGER NOT NULL DEFAULT 0,
    due_at          INTEGER NOT NULL
) STRICT;

-- Where a user's notifications go. With no row, it is everywhere that they have set up.
CREATE TABLE destinations (
    user_id     TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    destination TEXT NOT NULL
) STRICT;

-- approval/

-- The start of the commands that were running when a connection was asked about.
ALTER TABLE approvals ADD COLUMN command TEXT;

-- backup/

-- It went where the nightly ones go, but somebody asked for it.
ALTER TABLE backups ADD COLUMN is_by_hand INTEGER NOT NULL DEFAULT 0;

-- import/

-- Agents that are still being filled. Any that is here at a start is deleted.
CREATE TABLE unfinished_imports (
    agent_id TEXT PRIMARY KEY REFERENCES agents ON DELETE CASCADE
) STRICT;
