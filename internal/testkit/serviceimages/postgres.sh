#!/bin/sh
set -eu
[ "$1" = postgres ] || exec "$@"

mkdir -p "$PGDATA"
chmod 700 "$PGDATA" || :
if [ "$(id -u)" = 0 ]; then
	find "$PGDATA" /var/run/postgresql ! -user postgres -exec chown postgres {} +
	exec /usr/bin/setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi

if [ ! -s "$PGDATA/PG_VERSION" ]; then
	user=${POSTGRES_USER:-postgres}
	database=${POSTGRES_DB:-$user}
	echo "${POSTGRES_PASSWORD:?the database has no password for its superuser}" >/tmp/password
	initdb --username "$user" --pwfile /tmp/password --encoding UTF8 --no-locale --no-sync --no-instructions --auth trust
	rm /tmp/password
	echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
	echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"

	pg_ctl --options "-c listen_addresses='' -c fsync=off" --wait start
	if [ "$database" != postgres ]; then
		echo 'CREATE DATABASE :"name"' | psql -v ON_ERROR_STOP=1 -v name="$database" --username "$user" postgres
	fi
	for script in /docker-entrypoint-initdb.d/*.sql; do
		[ ! -e "$script" ] || psql -v ON_ERROR_STOP=1 --username "$user" --file "$script" "$database"
	done
	pg_ctl --mode fast --wait stop
	echo "PostgreSQL init process complete; ready for start up."
fi
exec "$@"
