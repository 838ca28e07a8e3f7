# The example recipes, with the registry in Postgres. The UI is at http://127.0.0.1:4200.
#   CORPUS=/srv/corpus UI_PASSWORD=me:... POSTGRES_PASSWORD=... docker compose -f deployments/compose.yaml up
name: tokenmill

services:
  tokenmill:
    build:
      context: ..
      dockerfile: deployments/Dockerfile
    command: [serve, /recipes/nightly.toml, /recipes/weekly-audit.toml, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${UI_PASSWORD:?set it to USER:PASSWORD}
      TOKENMILL_REGISTRY: postgresql+psycopg://tokenmill@postgres/tokenmill
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports:
      - 127.0.0.1:4200:4200
    volumes:
      - home:/data
      - ./nightly.toml:/recipes/nightly.toml:ro
      - ./weekly-audit.toml:/recipes/weekly-audit.toml:ro
      - ${CORPUS:?set it to the folder of your corpus}:/recipes/corpus:ro
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 2m

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tokenmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - registry:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tokenmill]
      interval: 5s
      retries: 20
    restart: unless-stopped

volumes:
  home:
  registry:
