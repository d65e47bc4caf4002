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
