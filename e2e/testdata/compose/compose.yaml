services:
  db:
    image: ${REGISTRY}/postgres:15
    environment: {POSTGRES_USER: shop, POSTGRES_PASSWORD: made-up}
    sysctls: {net.core.somaxconn: 1024}
    volumes:
      - ./data:/var/lib/postgresql/data
      - ./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 500ms, retries: 200}
  web:
    build: {context: web, args: [REGISTRY]}
    init: true
    environment: {DATABASE_URL: "postgres://shop:made-up@db/shop"}
    ports: ["8080:80"]
    depends_on: {db: {condition: service_healthy}}
    healthcheck: {test: nc 127.0.0.1 80 </dev/null, interval: 500ms, retries: 200}
