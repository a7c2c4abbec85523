-- Who may write to each account. A stranger's text is never stored.
CREATE TABLE contacts (
    sender TEXT NOT NULL,  -- CHANNEL:ID of a person or a group
    account TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    standing TEXT NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (sender, account)
);

-- What an account learned of itself when it last connected.
CREATE TABLE accounts (
    channel TEXT NOT NULL,
    account TEXT NOT NULL,
    team TEXT,
    own_chat TEXT,
    PRIMARY KEY (channel, account)
);

-- The ids of recent messages, which a service may send again.
CREATE TABLE handled (id TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX handled_by_time ON handled (at);
