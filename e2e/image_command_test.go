//go:build integration

package e2e

import (
	"fmt"
	"net"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/serviceimages"
)

// startService runs an image with no command, and returns the host's port for one of its own.
func startService(h *sandboxtest.Host, image v1.Image, port int, flags ...string) (*sandboxtest.Job, int) {
	name := startRegistry(h.T) + "/service:1"
	imagetest.Push(h.T, name, image)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(err)
	hostPort := listener.Addr().(*net.TCPAddr).Port
	h.Must(listener.Close())
	return h.Start(h.CLI(append([]string{"run", "--image", name, fmt.Sprintf("--publish=%d:%d", hostPort, port)}, flags...)...)), hostPort
}

func TestImageOfPostgresRunsByItself(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		job, port := startService(h, serviceimages.Postgres(t), 5432, "-e", "POSTGRES_PASSWORD=made-up", "-e", "POSTGRES_USER=app", "-e", "POSTGRES_DB=shop")
		job.Await("init process complete")
		psql := fmt.Sprintf("psql -h 127.0.0.1 -p %d -U app -At shop", port)
		ready := func() bool { return h.HostSh("PGPASSWORD=made-up "+psql+" -c 'select 6*7' 2>&1 || true") == "42\n" }
		if !sandboxtest.Eventually(ready) {
			h.T.Error("the database never answered")
		}
		h.Start(h.Command("sh", "-c", "PGPASSWORD=wrong "+psql+" -c 'select 1'")).Wait().Says("password authentication failed")
		h.Must(job.Cmd.Process.Signal(syscall.SIGTERM))
		job.Wait().OK().Says("received fast shutdown request")
	})
}

func TestImageOfNginxRunsByItself(t *testing.T) {
	eachOwnKernel(t, func(h *sandboxtest.Host) {
		job, port := startService(h, serviceimages.Nginx(t), 80)
		job.Await("start worker process ")
		h.Start(h.Command("curl", "-sS", fmt.Sprintf("http://127.0.0.1:%d/", port))).Wait().OK().Says(serviceimages.NginxPage)
		job.Await("GET / HTTP/1.1")
		h.Must(job.Cmd.Process.Signal(syscall.SIGTERM))
		job.Wait().OK().Says("gracefully shutting down")
	})
}

func TestImageCommandFollowsFlagsAndPolicy(t *testing.T) {
	image := "--image=" + pushOwned(t, v1.Config{
		User: "db", WorkingDir: "/made", Volumes: map[string]struct{}{"/app/empty": {}},
		Entrypoint: []string{"sh", "-ec"}, Cmd: []string{`touch /app/empty/file 2>/dev/null && v=writes; echo $(id -u) $PWD $v; echo hi >$PROJECT/note`},
	})
	h := sandboxtest.New(t, "gvisor", false)
	run := func(flags ...string) sandboxtest.Result {
		return h.Glassroom(append([]string{"run", image, "-e", "PROJECT=" + h.Project}, flags...)...)
	}
	run().OK().Prints("70 /made") // the volume is root's, as in Docker
	if h.Exists("note") {
		t.Error("a write to the workspace did not wait for review")
	}
	h.Glassroom("diff").OK().Says("+hi")
	run("--user=default").OK().Prints("1000 /made writes")
	run(h.Policy("user: default")).OK().Prints("1000 /made writes")
	run("--root=readonly").OK().Prints("70 /made writes")
	run("--level=strict").Exits(125).Says("the level strict", "noexec")
	run("--isolation=container").Exits(125).Says("only one user", "--user default")
	run("--isolation=container", "--user=default").OK().Prints("1000 /made writes")
	run("--", "sh", "-c", "echo $(id -u) $PWD").OK().Prints("1000 " + h.Project)

	h.Glassroom("run").Exits(125).Says("no command given")
	h.Glassroom("run", "--image="+pushOwned(t, v1.Config{})).Exits(125).Says("has none of its own")
	full := pushOwned(t, v1.Config{Cmd: []string{"true"}, Volumes: map[string]struct{}{"/srv": {}}})
	h.Glassroom("run", "--image", full).OK()
	h.Glassroom("run", "--image", full, "--root=readonly").Exits(125).Says(`volume "/srv" has files`)
}
