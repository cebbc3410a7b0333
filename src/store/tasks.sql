-- A task of one repository's ledger, as a JSON record. `status`, `priority` and `title` follow from the
-- record, and `waits` counts its blockers that are not done, so that one index lists the ready tasks.
-- `work` is set from a claim until its workspace has been given back.
CREATE TABLE tasks (
    ledger TEXT NOT NULL,
    id TEXT NOT NULL,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    priority INTEGER NOT NULL,
    waits INTEGER NOT NULL,
    title TEXT NOT NULL,
    record TEXT NOT NULL,
    work TEXT,
    UNIQUE (ledger, id),
    UNIQUE (ledger, number)
) STRICT;
CREATE INDEX tasks_by_turn ON tasks (ledger, status, waits, priority DESC, number, id, title);
CREATE INDEX tasks_at_work ON tasks (ledger) WHERE work IS NOT NULL;

CREATE TABLE blockers (
    ledger TEXT NOT NULL,
    task TEXT NOT NULL,
    blocker TEXT NOT NULL,
    PRIMARY KEY (ledger, task, blocker)
) STRICT, WITHOUT ROWID;
CREATE INDEX blockers_by_blocker ON blockers (ledger, blocker);

-- What each attempt at a task left, as a JSON record.
CREATE TABLE receipts (
    ledger TEXT NOT NULL,
    task TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX receipts_by_task ON receipts (ledger, task);

-- The Pi session that a branch's name, or a terminal, stands for in one directory.
CREATE TABLE conversations (
    cwd TEXT NOT NULL,
    name TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (cwd, name)
) STRICT, WITHOUT ROWID;
