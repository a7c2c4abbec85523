-- An index of the markdown notes, rebuilt from them. `reader` is a guest's name, or '' for the owner.
CREATE TABLE note_files (
    id INTEGER PRIMARY KEY,
    reader TEXT NOT NULL,
    name TEXT NOT NULL,
    stamp TEXT NOT NULL,
    UNIQUE (reader, name)
);
CREATE TABLE passages (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL REFERENCES note_files ON DELETE CASCADE,
    line INTEGER NOT NULL,
    text TEXT NOT NULL,
    words TEXT  -- the text as it is indexed, where that differs
);
CREATE INDEX passages_by_file ON passages (file);

CREATE VIRTUAL TABLE passage_index USING fts5(words, tokenize = 'porter unicode61 remove_diacritics 2');
CREATE TRIGGER unindex_passage AFTER DELETE ON passages BEGIN
    DELETE FROM passage_index WHERE rowid = old.id;
END;
