const assert = require("node:assert");
const test = require("node:test");
const { Client } = require("pg");
const { GenericContainer, Wait } = require("testcontainers");

test("stores a row", async () => {
  const db = await new GenericContainer(`${process.env.REGISTRY}/postgres:15`)
    .withEnvironment({ POSTGRES_PASSWORD: "made-up" })
    .withCopyContentToContainer([{ content: "CREATE TABLE items (name text);", target: "/docker-entrypoint-initdb.d/schema.sql" }])
    .withExposedPorts(5432)
    .withWaitStrategy(Wait.forAll([Wait.forLogMessage(/ready to accept connections/, 2), Wait.forListeningPorts()]))
    .start();
  const client = new Client({ host: db.getHost(), port: db.getMappedPort(5432), user: "postgres", password: "made-up" });
  await client.connect();
  await client.query("INSERT INTO items VALUES ('pear')");
  await client.end();
  assert.strictEqual((await db.exec(["psql", "-U", "postgres", "-Atc", "TABLE items"])).stdout, "pear\n");
  await db.stop();
});
