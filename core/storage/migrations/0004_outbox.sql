-- Text on its way to a chat. A row lives until all of it has been sent.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    account TEXT NOT NULL,
    chat TEXT NOT NULL,
    thread TEXT,
    text TEXT NOT NULL,
    parts_sent INTEGER NOT NULL DEFAULT 0,
    at REAL NOT NULL
);
CREATE INDEX outbox_by_chat ON outbox (channel, account, chat);
