"""The store's tables."""

# Entry n takes a store from version n to n + 1. A released entry never changes.
MIGRATIONS = [
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    INSERT INTO meta VALUES ('cluster', lower(hex(randomblob(16)))), ('openings', 0);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE queues (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE volumes (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE past_use (queue TEXT, user TEXT, record BLOB, PRIMARY KEY (queue, user)) WITHOUT ROWID;
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, ended INTEGER NOT NULL, user TEXT, name TEXT, queue TEXT, record BLOB
    );
    CREATE INDEX unfinished_jobs ON jobs (id) WHERE NOT ended;
    CREATE TABLE specs (job INTEGER PRIMARY KEY, environment INTEGER NOT NULL, spec BLOB NOT NULL);
    CREATE TABLE environments (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, variables BLOB NOT NULL);
    CREATE TABLE lines (job INTEGER, position INTEGER, line TEXT, PRIMARY KEY (job, position)) WITHOUT ROWID;
    CREATE TABLE dependencies (parent INTEGER, child INTEGER, PRIMARY KEY (parent, child)) WITHOUT ROWID;
    CREATE TABLE spans (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE slots (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE attempts (
        job INTEGER, position INTEGER, attempt INTEGER, final INTEGER, state TEXT, reason TEXT,
        exit_code INTEGER, message TEXT, node TEXT, started_at REAL, ended_at REAL, cpu_seconds REAL,
        peak_mem INTEGER, output_offset INTEGER, stdout_bytes INTEGER, stderr_bytes INTEGER,
        PRIMARY KEY (job, position, attempt)
    ) WITHOUT ROWID;
    CREATE TABLE never_ran (
        job INTEGER, first INTEGER, stop INTEGER, next_attempt INTEGER, state TEXT, PRIMARY KEY (job, first)
    ) WITHOUT ROWID;
    CREATE TABLE replies (key TEXT PRIMARY KEY, at REAL, ids BLOB) WITHOUT ROWID;
    """,
    """
    CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, kind TEXT, name TEXT,
        created_by TEXT, created_at REAL, expires_at REAL
    );
    CREATE INDEX tokens_by_name ON tokens (kind, name);
    """,
    """
    CREATE TABLE flexible (job INTEGER PRIMARY KEY, ended INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX unfinished_flexible ON flexible (job) WHERE NOT ended;
    CREATE TABLE clusters (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE intensity (cluster TEXT, at REAL, grams REAL, PRIMARY KEY (cluster, at)) WITHOUT ROWID;
    CREATE TABLE handovers (
        user TEXT, key TEXT, job INTEGER, serial INTEGER, requeues INTEGER, PRIMARY KEY (user, key)
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE usage (
        monthly INTEGER, day TEXT, user TEXT, queue TEXT, jobs REAL, tasks REAL,
        cpus REAL, cpus_measured REAL, cpus_busy REAL, cpus_used REAL, cpus_failed REAL,
        mem REAL, mem_measured REAL, mem_busy REAL, gpus REAL, gpus_measured REAL, gpus_busy REAL, gpus_failed REAL,
        kwh REAL, kwh_priced REAL, grams REAL, PRIMARY KEY (monthly, day, user, queue)
    ) WITHOUT ROWID;
    CREATE TABLE worst_tasks (
        user TEXT, queue TEXT, kind TEXT, day TEXT, weight REAL, job INTEGER, name TEXT, asked REAL, used REAL,
        PRIMARY KEY (user, queue, kind, day)
    ) WITHOUT ROWID;
    INSERT INTO meta SELECT 'last_uncounted_job', max(id) FROM jobs;
    """,
    "CREATE TABLE plots (id INTEGER PRIMARY KEY, job INTEGER UNIQUE, record BLOB NOT NULL)",
]
