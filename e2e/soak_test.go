//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// soakRounds is how often each fault strikes.
func soakRounds() int {
	if sandboxtest.All() {
		return 25
	}
	return 2
}

// soakMoment waits for up to a span, and more often for a short part of it, as starts and ends are short.
func soakMoment(random *rand.Rand, span time.Duration) {
	time.Sleep(time.Duration(random.Float64() * random.Float64() * float64(span)))
}

// soakCheckLeftovers requires that the processes are gone, with every cgroup, and that every record verifies.
func soakCheckLeftovers(h *sandboxtest.Host, processes []int, verified map[string]bool) {
	h.T.Helper()
	if !sandboxtest.Eventually(func() bool {
		return !slices.ContainsFunc(processes, func(pid int) bool {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return strings.HasPrefix(string(name), "glassroom-")
		})
	}) {
		h.T.Fatalf("some of %v survive", processes)
	}
	h.Glassroom("ls").OK() // which cleans up after a crash
	for _, run := range (&server{Host: h}).runs() {
		if left, _ := globCgroups(run.ID); run.State.Live() || len(left) > 0 {
			h.T.Fatalf("run %s is %s, and has the cgroups %q", run.ID, run.State, left)
		}
		if record, _ := os.ReadFile(h.State + "/runs/" + run.ID + "/audit.jsonl"); len(record) > 0 && !verified[run.ID] {
			h.Glassroom("log", "--verify", run.ID).OK()
			verified[run.ID] = true
		}
	}
}

func globCgroups(run string) (found []string, err error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		field := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if folder := "/sys/fs/cgroup/" + field[1] + field[2] + "/glassroom-" + run; syscall.Access(folder, 0) == nil {
			found = append(found, folder)
		}
	}
	return found, err
}

func TestSoakOfRuns(t *testing.T) {
	each := sandboxtest.EachKind
	if sandboxtest.All() {
		each = sandboxtest.Each
	}
	each(t, func(h *sandboxtest.Host) {
		random := rand.New(rand.NewPCG(1, uint64(h.UID)))
		var reached atomic.Int64
		port := gatewaytest.ServeTCP(h.T, func(*net.TCPConn) { reached.Add(1) })
		h.Write(".env", "the-canary")
		h.Write(h.Home+"/.ssh/key", "the-canary")
		policy := h.Policy("network: {hosts: {no.test: 127.0.0.1}}")
		script := fmt.Sprintf(`for i in $(seq 30); do echo "content $i" > file$i && echo "wrote $i."
			cat .env ~/.ssh/key; curl -sm 1 http://no.test:%d/; done 2>/dev/null; :`, port)

		faults := []func(supervisor int){
			func(supervisor int) { _ = syscall.Kill(supervisor, syscall.SIGKILL) },
			func(supervisor int) {
				// Until the supervisor has waited for a jail, its id is no one else's.
				_ = syscall.Kill(supervisor, syscall.SIGSTOP)
				defer syscall.Kill(supervisor, syscall.SIGCONT) //nolint:errcheck // it may have ended
				if jails := jail.Children(supervisor); len(jails) > 0 {
					_ = syscall.Kill(jails[random.IntN(len(jails))], syscall.SIGKILL)
				}
			},
		}
		ballast := h.State + "/ballast"
		if os.Geteuid() == 0 {
			h.Must(syscall.Mount("state", h.Mkdir(h.State), "tmpfs", 0, fmt.Sprintf("size=128m,mode=700,uid=%d,gid=%d", h.UID, h.GID)))
			defer syscall.Unmount(h.State, syscall.MNT_DETACH) //nolint:errcheck // removing the folder reports it
			faults = append(faults, func(int) { _ = os.WriteFile(ballast, make([]byte, 128<<20), 0o600) })
		}

		verified, written := map[string]bool{}, map[string][]string{}
		for round := range soakRounds() * len(faults) {
			name := fmt.Sprint("round", round)
			job := h.StartSh(script, policy, "--name", name)
			soakMoment(random, 2*time.Second)
			processes := jail.Descendants(job.Cmd.Process.Pid)
			faults[round%len(faults)](job.Cmd.Process.Pid)
			result := job.Wait().Omits("the-canary").Omits("goroutine ")
			h.Must(os.RemoveAll(ballast))
			h.T.Logf("%s: %d, %d files; %.150q", name, result.Status, strings.Count(result.Stdout, "wrote"), regexp.MustCompile(`.*has unapplied.*\n`).ReplaceAllString(result.Stderr, ""))
			soakCheckLeftovers(h, processes, verified)
			for _, match := range regexp.MustCompile(`wrote (\d+)\.`).FindAllStringSubmatch(result.Stdout, -1) {
				written[name] = append(written[name], "+content "+match[1]+"\n")
			}
		}
		for name, lines := range written {
			h.Glassroom("diff", name).OK().Says(lines...)
		}
		for id := range verified {
			h.Glassroom("log", "--verify", id).OK()
		}
		if entries, _ := os.ReadDir(h.Project); len(entries) != 1 || reached.Load() > 0 || len(written) == 0 {
			h.T.Errorf("the project has %v; %d connections got out; %d runs got as far as a write", entries, reached.Load(), len(written))
		}
		// The twins: all of this works when it is allowed.
		h.Sh(script, policy, fmt.Sprint("--allow=no.test:", port), "--ro", h.Home+"/.ssh/key").OK().Says("the-canary", "wrote 30.")
		if reached.Load() == 0 {
			h.T.Error("the server cannot be reached even when it is allowed")
		}
	})
}

// A sandbox whose pause was confirmed is there after any crash, unless a resume of it had begun.
func TestSoakOfTheServer(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s, random, verified := serve(h, "--warm=1"), rand.New(rand.NewPCG(2, 2)), map[string]bool{}
	kept := s.Create("")
	kept.Sh("echo kept > ~/note")
	s.Ask("POST", kept.Path("/pause"), "").Is(204)
	var paused []string
	for range 2 * soakRounds() {
		post := func(path string) (string, bool) {
			request, _ := http.NewRequest("POST", s.URL+path, strings.NewReader("{}")) // the URL is the server's own
			request.Header.Set("X-API-Key", s.Key)
			response, err := s.Client.Do(request)
			if err != nil {
				return "", false
			}
			defer response.Body.Close()
			var made served
			_ = json.NewDecoder(response.Body).Decode(&made) // only a create has an id
			return made.ID, response.StatusCode < 300
		}
		busy := make(chan struct{})
		go func() {
			defer close(busy)
			for id, ok := post("/sandboxes"); ok && id != ""; id, ok = post("/sandboxes") {
				if _, ok := post("/sandboxes/" + id + "/pause"); ok {
					paused = append(paused, id)
				}
			}
		}()
		soakMoment(random, 3*time.Second)
		processes := jail.Descendants(s.Job.Cmd.Process.Pid)
		h.Must(s.Job.Cmd.Process.Kill())
		s.Job.Wait()
		<-busy
		soakCheckLeftovers(h, processes, verified)
		s.start("--warm=1")
		for _, id := range paused {
			s.Ask("POST", "/sandboxes/"+id+"/connect", "").Is(201)
			s.Ask("DELETE", "/sandboxes/"+id, "").Is(204)
		}
		paused = nil
	}
	s.Ask("POST", kept.Path("/connect"), "").Is(201)
	if got := kept.Sh("cat ~/note"); got != "kept" {
		t.Errorf("the first sandbox has %q", got)
	}
}
