/* Reads the packed database, and writes to it through its journal. */
SELECT city, count(*), sum(cents) FROM orders JOIN customers ON customers.id = customer GROUP BY city;
CREATE INDEX by_customer ON orders(customer);
INSERT INTO orders(customer, cents) SELECT customer, cents / 2 FROM orders WHERE id % 3 = 0;
BEGIN;
DELETE FROM orders WHERE cents > 100;
ROLLBACK;
DELETE FROM orders WHERE cents < 50;
VACUUM;
SELECT name, sum(cents) AS spent, rank() OVER (ORDER BY sum(cents) DESC)
    FROM customers JOIN orders ON customer = customers.id GROUP BY name ORDER BY spent DESC, name LIMIT 5;
PRAGMA page_count;
PRAGMA integrity_check;
