CREATE TABLE items (name text);
INSERT INTO items VALUES ('apple');
