CREATE TABLE sessions (
    key TEXT PRIMARY KEY,
    info TEXT NOT NULL,  -- SessionInfo, as it would be at rest
    origin TEXT NOT NULL,  -- Origin
    spec TEXT,  -- a run's frozen SessionSpec; a chat's follows the config
    tries INTEGER NOT NULL DEFAULT 0,  -- resumptions since its last stored step
    draft TEXT NOT NULL DEFAULT '',
    label TEXT AS (json_extract(info, '$.label')),
    parent TEXT AS (json_extract(info, '$.parent')),
    seen INTEGER AS (json_extract(info, '$.seen')),
    updated_at REAL AS (json_extract(info, '$.updated_at'))
);
CREATE INDEX sessions_by_label ON sessions (label COLLATE NOCASE);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_time ON sessions (updated_at);
CREATE INDEX sessions_unseen ON sessions (updated_at) WHERE NOT seen;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    at REAL NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL,
    native BLOB  -- a reply in its provider's own terms
);
CREATE INDEX events_by_session ON events (session, seq);
CREATE INDEX checkpoints ON events (session, seq) WHERE type IN ('Compacted', 'Reset');

CREATE VIEW spoken AS
SELECT seq, coalesce(json_extract(event, '$.text'), json_extract(event, '$.summary'), '') AS text
FROM events WHERE type IN ('Said', 'Replied', 'Reported', 'Delivered');

-- Trigrams find words inside text that has no spaces, such as Chinese.
CREATE VIRTUAL TABLE spoken_index USING fts5(
    text, content = spoken, content_rowid = seq, tokenize = trigram, columnsize = 0
);
CREATE TRIGGER index_event AFTER INSERT ON events BEGIN
    INSERT INTO spoken_index (rowid, text) SELECT seq, text FROM spoken WHERE seq = new.seq;
END;
CREATE TRIGGER unindex_event BEFORE DELETE ON events BEGIN
    INSERT INTO spoken_index (spoken_index, rowid, text) SELECT 'delete', seq, text FROM spoken WHERE seq = old.seq;
END;

-- A row lives until the turn that took it ends, so the rows here are exactly the unfinished work.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    event TEXT NOT NULL,
    address TEXT NOT NULL,
    taken INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX inbox_by_session ON inbox (session);

-- The ids of what must reach an inbox only once.
CREATE TABLE received (id TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX received_by_time ON received (at);

-- Results on their way to a parent in another agent's box.
CREATE TABLE reports (child TEXT PRIMARY KEY, parent TEXT NOT NULL, event TEXT NOT NULL, address TEXT NOT NULL);

-- One row a model call. It outlives its session.
CREATE TABLE usage (
    day TEXT NOT NULL,
    session TEXT NOT NULL,
    job TEXT,
    guest INTEGER NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    priced_usd REAL NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    estimated INTEGER NOT NULL
);
CREATE INDEX usage_by_day ON usage (day);

-- How far the owner has let a day's spending go past a limit.
CREATE TABLE allowances (day TEXT NOT NULL, name TEXT NOT NULL, amount REAL NOT NULL, PRIMARY KEY (day, name));
