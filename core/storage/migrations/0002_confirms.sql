-- A row stays after its answer until that has been used, so that a restart loses neither.
CREATE TABLE confirms (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    question TEXT NOT NULL,
    answer TEXT
);

-- With neither a session nor a job, a grant holds for all of the owner's sessions.
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    allows TEXT NOT NULL,
    session TEXT REFERENCES sessions ON DELETE CASCADE,
    job TEXT,
    declared TEXT,  -- as the owner typed it in the job
    created_at REAL NOT NULL
);
CREATE INDEX grants_by_holder ON grants (session, job);

-- URLs that a search returned, which the session may fetch without a decision on their host.
CREATE TABLE found_urls (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    url TEXT NOT NULL,
    PRIMARY KEY (session, url)
) WITHOUT ROWID;
