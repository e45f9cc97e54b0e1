//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// withEngine names a registry that is not there, so that no test can reach Docker Hub.
const withEngine = "--use=docker:localhost:1"

// storeBox puts BusyBox in the host's store, as the image box.
func storeBox(h *sandboxtest.Host) {
	h.T.Helper()
	h.HostSh(`mkdir ../box; cd ../box; mkdir -p bin usr etc/ssl/certs; mkdir -m 1777 tmp; echo '# no roots' > etc/ssl/certs/ca-certificates.crt
		cp $(command -v busybox) bin; for name in $(busybox --list | grep -vx busybox); do ln -s busybox bin/$name; done`)
	h.Glassroom("image", "import", h.Home+"/box", "box").OK()
}

func blockedNothing(h *sandboxtest.Host) {
	h.T.Helper()
	for _, e := range h.Events() {
		if e.Verdict == audit.Blocked || e.Kind == audit.Alert {
			h.T.Errorf("the record has %s %s %s by %s: %s", e.Verdict, e.Kind, e.Target, e.Exe, e.Reason)
		}
	}
}

func TestEngineRunsContainers(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	h.Write("page", "a page\n")
	h.Write("image/Dockerfile", "FROM box\nRUN echo built > /built\n")
	h.Sh(`set -e; soon() { for i in $(seq 300); do "$@" 2>/dev/null && return; sleep 0.1; done; return 1; }
		id -u; grep -h 'CapBnd\|NoNewPrivs' /proc/self/status; touch /run/mine
		grep -qs dockerd /proc/*/comm || echo no engine yet
		docker network create n >/dev/null
		docker run -d --name web --network n -p 8080:80 -v $PWD:/www --health-cmd 'test -e /www/page' --health-interval 200ms \
			box httpd -f -v -p 80 -h /www >/dev/null 2>&1
		soon curl -sf localhost:8080/page
		docker run --network n -v kept:/v box sh -c 'printf "GET /page HTTP/1.0\r\n\r\n" | nc web 80 | tail -1 > /v/got'
		docker run --read-only --init -v kept:/v box cat /v/got
		docker exec web cat /www/page
		docker logs web 2>&1 | grep -c response:200
		soon sh -c 'docker ps --filter health=healthy --format {{.Names}} | grep web'
		docker run -v $PWD:/w box sh -c 'mkdir -m 700 /w/data && chown 999:999 /w/data'
		docker run -v $PWD:/w -u 999 box sh -c 'echo row > /w/data/table; stat -c %u /w/data'
		docker build -q -t built image >/dev/null 2>&1; docker run built cat /built`, withEngine).OK().
		Prints("1000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nno engine yet\na page\na page\na page\n2\nweb\n999\nbuilt")
	blockedNothing(h)
	h.Glassroom("apply").OK()
	if h.Read("data/table") != "row\n" {
		t.Error("the container's file did not arrive")
	}
}

func TestEngineKeepsTheWalls(t *testing.T) {
	const secret = "real-value-7c9e6679f425"
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		storeBox(h)
		origin := gatewaytest.NewOrigin(h.T, nil)
		h.Env = append(h.Env, "TOKEN="+secret)
		h.Write(".env", "KEY=hidden-value\n")
		h.Write("old", "before\n")
		shelf := filepath.Dir(h.Write(h.Dir+"/shelf/file", "shelved\n"))
		policy := h.Policy(fmt.Sprintf(`
network:
  allow: [{host: api.test, port: %d, inspect: true}]
  hosts: {api.test: 127.0.0.1}
  ca: [%q]
secrets: {TOKEN: {from: "env:TOKEN", hosts: ["api.test:%[1]d"]}}`, origin.TLS, h.Write(h.Dir+"/root.pem", h.Read(origin.RootFile))))
		h.Write("inside", fmt.Sprintf(`echo $TOKEN
			curl -sS -H "Key: $TOKEN" https://api.test:%[1]d/variable; echo
			env -i /usr/bin/curl -sS https://api.test:%[1]d/bundle; echo
			curl -sS https://other.test/
			cat /w/old /w/.env /all$PROJECT/.env; echo after > /w/old; echo own > /own
			mount -o remount,bind,rw /shelf; echo changed > /shelf/file; cat /shelf/file
			nsenter -t 1 -m -- sh -c "echo entered > $PROJECT/entered"
			/bin/busybox true from-the-container`, origin.TLS))
		h.Sh(`docker run --privileged --pid=host --hostname priv -e TOKEN -e PROJECT=$PWD -v $PWD:/w -v /:/all -v `+shelf+`:/shelf \
			-v /usr/bin:/usr/bin -v /usr/lib:/usr/lib -v /lib:/lib -v /lib64:/lib64 -e PATH=/bin:/usr/bin box sh /w/inside 2>&1`,
			withEngine, policy, "--ro", shelf).OK().
			Says("hello\nhello\n", "Could not resolve host: other.test", "before\n", "shelved\n").Omits(secret).Omits("hidden-value")

		if seen := origin.Seen(); len(seen) != 2 || seen[0].Header.Get("Key") != secret {
			h.T.Errorf("the origin got %v", origin.Targets())
		}
		if h.Read("old") != "before\n" || h.Exists("entered") || h.Read(shelf+"/file") != "shelved\n" {
			h.T.Error("a write reached the host")
		}
		h.Glassroom("diff").OK().Says("+after", "+entered")
		h.Recorded(audit.HTTPRequest, audit.Allowed, "/bundle")
		h.Recorded(audit.DNSQuery, audit.Blocked, "other.test")
		h.Recorded(audit.FileRead, audit.Blocked, h.Project+"/.env")
		h.Recorded(audit.FileWrite, audit.Allowed, "priv:/own")
		h.Recorded(audit.FileWrite, audit.Allowed, h.Project+"/entered")
		if e := h.Recorded(audit.FileWrite, audit.Allowed, h.Project+"/old"); e.Exe != "priv:/bin/busybox" {
			h.T.Errorf("the write is put down to %s", e.Exe)
		}
		h.Glassroom("log", "--json", "--kind", "process.exec").OK().Says(`"from-the-container"`)
	})
}

// The engine's own file calls are left out of the record, so nothing may pass for it.
func TestEngineCannotBeImpersonated(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	h.Sh(`as() { docker run --privileged -v /usr:/usr -v /lib:/lib -v /lib64:/lib64 box /usr/bin/setpriv --groups $1 /bin/true; echo $?; }
		as 2147483645 2>/dev/null; as 2147483646`, withEngine).OK().Prints("0\n137")
}

func TestEngineLeavesItsCAOutOfImages(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	h.Write("Dockerfile", "FROM box\nRUN grep -c BEGIN /etc/ssl/certs/ca-certificates.crt /usr/local/share/ca-certificates/* > /seen\n")
	h.Sh(`set -e; for kit in 0 1; do
			DOCKER_BUILDKIT=$kit /usr/bin/docker build -q -t built . >/dev/null
			mkdir /tmp/$kit; docker export $(docker create built true) | tar -x -C /tmp/$kit; cd /tmp/$kit
			cat seen etc/ssl/certs/*; find usr; cd $OLDPWD
		done`, withEngine, "--allow=api.test").OK().Prints(strings.TrimSpace(strings.Repeat(
		"/etc/ssl/certs/ca-certificates.crt:1\n/usr/local/share/ca-certificates/glassroom.crt:1\n# no roots\nusr\n", 2)))
}

func TestEngineRunsABuiltImageAndLoadsItsExport(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	buildImage(h, "FROM box\nRUN echo made > /f && chown 70:71 /f && chmod 4750 /f && rm /bin/tac\nUSER 70\n"+
		"CMD id -u; stat -c '%a %u:%g' /f; cat /f; ls /bin/ta?").OK()
	const prints = "70\n4750 70:71\nmade\n/bin/tar"
	h.Sh("docker run app", withEngine).OK().Prints(prints)
	h.Glassroom("image", "export", "app", "-o", "app.tar").OK()
	h.Glassroom("image", "rm", "app", "box").OK()
	h.Sh("docker load -q -i app.tar && docker run app", withEngine).OK().Prints("Loaded image: app:latest\n" + prints)
}

func TestEngineComesBackAndSaysWhyNot(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	h.Sh(`docker run --pid=host --privileged box killall -9 dockerd >/dev/null 2>&1
		for i in $(seq 100); do docker run box echo back 2>/dev/null && break; sleep 0.2; done`, withEngine).OK().Prints("back")

	h.Must(os.Chmod(h.Write(h.Home+"/tools/dockerd", "#!/bin/sh\necho this dockerd is broken; exit 1\n"), 0o755))
	h.Env = append(h.Env, "PATH="+h.Home+"/tools:/usr/bin:/bin")
	h.Sh("docker ps", withEngine).Exits(1).Says("the sandbox's Docker engine did not start", "this dockerd is broken")
	h.Sh("true", withEngine, "--image=box").Exits(125).Says("in the image box", "dockerd", "apt install docker.io")
}

func TestEngineLeavesNothingWhenKilled(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		storeBox(h)
		mounts := h.Read("/proc/self/mountinfo")
		job := h.StartSh(`docker run --privileged -p 8080:80 -v kept:/v box sh -c 'head -c 20000000 /dev/urandom > /v/big; echo ready; sleep 600'`,
			withEngine).Await("ready")
		processes := descendants(h, job.Cmd.Process.Pid)
		if len(processes) < 3 {
			h.T.Fatalf("the sandbox has the processes %v", processes)
		}
		h.Must(job.Cmd.Process.Signal(syscall.SIGKILL))
		job.Wait()
		for _, pid := range processes {
			gone := func() bool {
				status, err := os.ReadFile("/proc/" + pid + "/stat")
				return err != nil || strings.Contains(string(status), ") Z ")
			}
			if !sandboxtest.Eventually(gone) {
				h.T.Errorf("process %s is left", pid)
			}
		}
		for line := range strings.Lines(h.Read("/proc/self/mountinfo")) {
			if strings.Contains(line, h.Dir) && !strings.Contains(mounts, line) {
				h.T.Errorf("a mount is left: %s", line)
			}
		}
		if big := h.HostSh("find " + h.State + " -size +10M -not -path '*/helpers/*'"); big != "" {
			h.T.Errorf("the state folder has %s", big)
		}
		h.Glassroom("ls").OK()
	})
}

func descendants(h *sandboxtest.Host, pid int) (all []string) {
	for next := []string{fmt.Sprint(pid)}; len(next) > 0; next = next[1:] {
		lists, err := filepath.Glob("/proc/" + next[0] + "/task/*/children")
		h.Must(err)
		for _, list := range lists {
			children, _ := os.ReadFile(list) // the thread may have ended
			next, all = append(next, strings.Fields(string(children))...), append(all, strings.Fields(string(children))...)
		}
	}
	return all
}

func TestEngineInMCP(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	c := connectMCP(h, "mcp", withEngine)
	c.expect("run_command", `{"command": "docker run -v $PWD:/w box sh -c 'echo made > /w/file'"}`, false, "[exit status 0]")
	c.expect("show_diff", `{}`, false, "+made")
}

func TestEngineInServe(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	storeBox(h)
	s := serve(h, "--warm=0", withEngine)
	b := s.Create("")
	const fetch = "for i in $(seq 100); do curl -sf localhost:8080/page && break; sleep 0.1; done"
	expect := func(script, want string) {
		t.Helper()
		if got := b.Sh(script); got != want {
			t.Fatalf("%s printed %q, not %q", script, got, want)
		}
	}
	expect(`docker run -v kept:/v box sh -c 'echo a page > /v/page' 2>/dev/null
		docker run -d --name web --restart always --init -v kept:/v -p 8080:80 box httpd -f -p 80 -h /v >/dev/null; `+fetch, "a page")
	s.Ask("POST", b.Path("/snapshots"), "{}").Is(http.StatusNotImplemented, "running containers cannot be saved")
	expect(fetch, "a page")
	s.Ask("POST", b.Path("/pause"), "").Is(http.StatusNoContent)
	s.Ask("POST", b.Path("/connect"), "").Is(http.StatusCreated)
	expect(fetch+"; docker exec web cat /v/page; docker run box echo new", "a page\na page\nnew")
}

func TestEngineIsVerified(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Env = append(h.Env, "TOKEN=made-up-value")
	h.Glassroom("verify", withEngine, "--allow=api.test", "--secret=TOKEN@api.test", "--only=docker", "--fail-inconclusive").OK().
		Says("docker.workspace.hidden ", "docker.secrets.other-host ", "docker.limits.memory ", "docker.record ")
}
