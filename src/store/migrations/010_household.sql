-- model/

-- The preset that a provider was made from, and its extra headers as sealed JSON. Either may be null.
ALTER TABLE providers ADD COLUMN preset TEXT;
ALTER TABLE providers ADD COLUMN sealed_headers BLOB;

-- The prices that providers themselves give. One in `prices`, which an admin has set, comes first.
CREATE TABLE listed_prices (
    provider_id TEXT NOT NULL REFERENCES providers ON DELETE CASCADE,
    model       TEXT NOT NULL,
    price       TEXT NOT NULL,
    PRIMARY KEY (provider_id, model)
) STRICT;

-- The day that a user's calls count towards. It ends when it was going to, even if they change their time zone.
CREATE TABLE budget_days (
    owner_id TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    day      TEXT NOT NULL,
    ends_at  INTEGER NOT NULL
) STRICT;
