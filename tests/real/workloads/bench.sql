/* The row `wasm-sqlite`, on a database in memory. */
CREATE TABLE items(id INTEGER PRIMARY KEY, parent INTEGER, name TEXT, price INTEGER);
INSERT INTO items
    SELECT value, value * 7919 % 500000 + 1, printf('item %08x', value * 2654435761 % 4294967296),
        value * 104729 % 9973
    FROM generate_series(1, 500000);
CREATE INDEX by_name ON items(name);
SELECT a.price % 10, count(*), sum(b.price), max(b.name)
    FROM items AS a JOIN items AS b ON b.id = a.parent GROUP BY 1;
SELECT count(*), sum(price) FROM items WHERE name BETWEEN 'item 4' AND 'item c';
