package serviceimages

import (
	_ "embed"
	"path"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

//go:embed postgres.sh
var postgresEntryPoint string

// Postgres is PostgreSQL 15 on port 5432, with psql, pg_isready and busybox. It honours POSTGRES_USER, POSTGRES_PASSWORD and
// POSTGRES_DB, and runs the .sql files of /docker-entrypoint-initdb.d. Like the official image it starts twice, first on its socket alone.
func Postgres(t testing.TB) v1.Image {
	t.Helper()
	return once("postgres", func() v1.Image {
		const installed, data, id = "/usr/lib/postgresql/15", "/var/lib/postgresql/data", 999
		r := newRoot(t)
		programs := []string{"/usr/bin/setpriv"}
		for name := range strings.FieldsSeq("bin/postgres bin/initdb bin/pg_ctl bin/psql bin/pg_isready lib/plpgsql.so lib/dict_snowball.so") {
			programs = append(programs, path.Join(installed, name))
		}
		r.programs(programs...)
		r.copyFolder("/usr/share/postgresql/15", func(name string) bool {
			return !strings.Contains(name, "/man/") && (!strings.Contains(name, "/extension/") || strings.HasPrefix(path.Base(name), "plpgsql"))
		})
		r.copy("/usr/share/zoneinfo/UTC", "/usr/share/zoneinfo/UTC")
		r.add(
			imagetest.File("etc/passwd", passwd+"postgres:x:999:999::/var/lib/postgresql:/bin/sh\n"),
			imagetest.File("etc/group", group+"postgres:x:999:\n"),
			imagetest.Dir("var/lib/postgresql").WithOwner(id, id).WithMode(0o1777),
			imagetest.Dir(data).WithOwner(id, id).WithMode(0o1777),
			imagetest.Dir("run/postgresql").WithOwner(id, id).WithMode(0o3777),
			imagetest.Dir("docker-entrypoint-initdb.d"),
			imagetest.File("usr/local/bin/docker-entrypoint.sh", postgresEntryPoint).WithMode(0o755),
		)
		return image(t, v1.Config{
			Env:        []string{"PATH=" + searchPath + ":" + installed + "/bin", "PGDATA=" + data},
			Entrypoint: []string{"docker-entrypoint.sh"}, Cmd: []string{"postgres"}, StopSignal: "SIGINT",
			Volumes: map[string]struct{}{data: {}}, ExposedPorts: map[string]struct{}{"5432/tcp": {}},
		}, r)
	})
}
