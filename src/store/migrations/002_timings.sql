-- machine/

-- How long a machine's latest boots, wakes and suspends took.
CREATE TABLE timings (
    id         INTEGER PRIMARY KEY,
    machine_id TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    timing     TEXT NOT NULL
) STRICT;
CREATE INDEX timings_by_machine ON timings (machine_id, id);
