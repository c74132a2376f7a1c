-- Bytes are stored as lower-case hex, so that one schema serves every database.
-- Root keys and verifiers are encrypted under a key that the database never sees.

CREATE TABLE cpus (
    cpu TEXT PRIMARY KEY,
    -- Known only to the maker of the silicon.
    root_key TEXT,
    -- Set by enrolment. Until then the CPU gets no key.
    endorsement_key TEXT,
    revoked BIGINT NOT NULL DEFAULT 0
);

-- For CPUs without a root key: one row per firmware that they were enrolled under.
CREATE TABLE verifiers (
    cpu TEXT NOT NULL REFERENCES cpus,
    cpusvn TEXT NOT NULL,
    isvsvn BIGINT NOT NULL,
    verifier TEXT NOT NULL,
    PRIMARY KEY (cpu, cpusvn, isvsvn)
);

CREATE TABLE firmware (
    cpusvn TEXT NOT NULL,
    isvsvn BIGINT NOT NULL,
    level BIGINT NOT NULL,
    PRIMARY KEY (cpusvn, isvsvn)
);

CREATE TABLE retired_levels (
    level BIGINT PRIMARY KEY
);
