CREATE TABLE jobs (
    name TEXT PRIMARY KEY,
    job TEXT NOT NULL,  -- Job
    standing TEXT NOT NULL,  -- Standing
    due INTEGER AS (json_extract(standing, '$.due'))
);
CREATE INDEX jobs_by_due ON jobs (due) WHERE due IS NOT NULL;

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    slot REAL NOT NULL,
    manual INTEGER NOT NULL,
    until INTEGER,  -- the row also stands for each later slot before this one
    outcome TEXT CHECK (outcome IN ('ok', 'failed', 'missed', 'skipped')),
    note TEXT NOT NULL DEFAULT '',
    session TEXT REFERENCES sessions ON DELETE SET NULL,
    letter INTEGER,  -- its inbox row, which exists for exactly as long as the run is alive
    seconds REAL NOT NULL DEFAULT 0,
    usage TEXT NOT NULL DEFAULT '{}'
);
CREATE UNIQUE INDEX ledger_once_a_slot ON ledger (job, slot) WHERE NOT manual;
CREATE INDEX ledger_by_job ON ledger (job, id);
CREATE INDEX ledger_by_session ON ledger (session) WHERE session IS NOT NULL;
CREATE INDEX ledger_open ON ledger (job) WHERE outcome IS NULL;

-- Runs' texts on their way to someone on a channel.
CREATE TABLE deliveries (id INTEGER PRIMARY KEY AUTOINCREMENT, recipient TEXT NOT NULL, event TEXT NOT NULL);
