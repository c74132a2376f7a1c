/* Makes the database that is packed. */
CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER);
INSERT INTO customers
    SELECT value, 'customer ' || value, 'city ' || (value % 7) FROM generate_series(1, 1000);
INSERT INTO orders
    SELECT value, value * 7919 % 1000 + 1, value * 104729 % 9973 FROM generate_series(1, 100000);
