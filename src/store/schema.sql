-- One Pi session's tree. `totals` is kept current, so no reader has to add up `spend`.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    cwd TEXT NOT NULL,
    session_file TEXT,
    started INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    totals TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_cwd ON runs (cwd, updated);

-- A child or a map, as a JSON record.
CREATE TABLE children (
    run TEXT NOT NULL,
    number INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;

-- A row for each model request. Money is in millionths of a millionth of a dollar.
CREATE TABLE spend (
    run TEXT NOT NULL,
    child TEXT,
    at INTEGER NOT NULL,
    model TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    cost INTEGER,
    estimate INTEGER NOT NULL
) STRICT;
CREATE INDEX spend_by_run ON spend (run);

-- Answers of unfinished maps.
CREATE TABLE pieces (
    key BLOB NOT NULL UNIQUE,
    scope BLOB NOT NULL,
    at INTEGER NOT NULL,
    answer TEXT NOT NULL
) STRICT;
CREATE INDEX pieces_by_scope ON pieces (scope);

-- What each process that shares a budget has used and holds: JSON arrays of money, tokens, calls and agents.
CREATE TABLE pots (
    pot TEXT NOT NULL,
    member TEXT NOT NULL,
    at INTEGER NOT NULL,
    used TEXT NOT NULL,
    held TEXT NOT NULL,
    PRIMARY KEY (pot, member)
) STRICT, WITHOUT ROWID;
