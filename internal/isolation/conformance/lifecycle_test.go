package conformance

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// running is false for a zombie, which the host's init may be slow to reap.
func running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestWhatACommandLeavesRunningCanCleanUp(t *testing.T) {
	t.Parallel()
	const script = `mkfifo /tmp/ready
		setsid sh -c 'trap "%s" TERM; : >lock; echo >/tmp/ready; while :; do sleep 600 & wait; done' &
		read _ </tmp/ready; exit 3`
	sandboxtest.Each(t, func(h *host) {
		// A busy machine may not get to the handler within the second that it has.
		cleanedUp := sandboxtest.Eventually(func() bool {
			h.Sh(fmt.Sprintf(script, "exec rm lock"), "--workspace=direct").Exits(3)
			return !h.Exists("lock")
		})
		if !cleanedUp {
			h.T.Fatal("the process was killed before it could remove its lock")
		}
		// One that will not end is killed, and the status is still the command's.
		if h.Sh(fmt.Sprintf(script, ""), "--workspace=direct").Exits(3); !h.Exists("lock") {
			h.T.Fatal("the script made no lock")
		}
	})
}

func TestEveryEndLeavesOnlyTheChanges(t *testing.T) {
	ends := map[string]struct {
		timed  bool
		end    func(*host, *sandboxtest.Job)
		status int
	}{
		"time limit":     {true, func(*host, *sandboxtest.Job) {}, 124},
		"glassroom kill": {false, func(h *host, _ *sandboxtest.Job) { h.Glassroom("kill").OK() }, 137},
		"kill -9":        {false, func(h *host, job *sandboxtest.Job) { h.Must(job.Cmd.Process.Signal(syscall.SIGKILL)) }, -1},
	}
	for name, c := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sandboxtest.Each(t, func(h *host) {
				var job *sandboxtest.Job
				var processes []int
				h.RetryWithMoreTime(4*time.Second, func(limit time.Duration) bool {
					flag := "-q"
					if c.timed {
						flag = "--timeout=" + limit.String()
					}
					job = h.StartSh(`echo kept > work; setsid sh -c 'trap "" TERM HUP; sleep 600' & echo ready; sleep 600`, flag)
					ready := func() bool { return strings.Contains(job.Stdout.String(), "ready") }
					sandboxtest.Eventually(func() bool { return ready() || !running(job.Cmd.Process.Pid) })
					if processes = jail.Descendants(job.Cmd.Process.Pid); ready() && len(processes) >= 2 {
						return true
					}
					job.Wait().Exits(124) // nothing else may have ended it so soon
					return false
				})
				cgroups := h.Inspect().Cgroups
				c.end(h, job)
				job.Wait().Exits(c.status)
				if !sandboxtest.Eventually(func() bool { return !slices.ContainsFunc(processes, running) }) {
					h.T.Fatalf("some of %v survive", processes)
				}
				h.Glassroom("diff").OK().Says("+kept")
				h.Sh("true").OK().Says("unapplied")
				if slices.ContainsFunc(cgroups, h.Exists) || strings.Contains(h.Read("/proc/self/mountinfo"), h.Dir) || h.Exists("work") {
					h.T.Fatalf("a mount, a file or one of the cgroups %v is left", cgroups)
				}
			})
		})
	}
}

func TestMappedWritesSurviveAKill(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		job := h.StartSh("$A map-and-wait file", withAttempt(h)...).Await("waiting")
		h.Glassroom("kill").OK()
		job.Wait().Exits(137)
		h.Glassroom("diff").OK().Says("+mapped")
	})
}

func TestExec(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		limit := "2s"
		if h.Kind == "microvm" {
			limit = "15s" // on a busy host, an emulated shell takes seconds to start
		}
		job := h.StartSh("echo shared > /tmp/note; echo ready; sleep 600", "--name=work", h.Policy("limits: {command_time: "+limit+"}")).Await("ready")
		// On a busy machine even a quick command can reach the limit, and is then run again.
		quick := func(input string, args ...string) (result sandboxtest.Result) {
			sandboxtest.Eventually(func() bool {
				cmd := h.CLI(append([]string{"exec", "work", "--"}, args...)...)
				if input != "" {
					cmd.Stdin = strings.NewReader(input)
				}
				result = h.Start(cmd).Wait()
				return result.Status != 124
			})
			return result
		}
		quick("", "sh", "-c", "cat /tmp/note; pwd; exit 4").Exits(4).Prints("shared\n" + h.Project)
		quick("piped", "cat").OK().Prints("piped")
		h.Glassroom("exec", "work", "--", "no-such-command").Exits(127)
		h.Glassroom("exec", "work", "--", "sh", "-c", "sleep 600 | cat").Exits(124)
		quick("", "echo", "still up").OK().Prints("still up")
		h.Glassroom("resume", "work").Exits(1).Says("not suspended")
		h.Glassroom("kill", "work").OK()
		job.Wait().Exits(137)
		h.Glassroom("exec", "work", "--", "true").Exits(125).Says("has ended")
		h.Recorded(audit.Limit, audit.Blocked, "command_time")
	})
}

func TestNamedHomeIsKept(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Sh("echo kept > ~/note", "--home=mine").OK()
		h.Sh("cat ~/note", "--home=mine").OK().Prints("kept")
		h.Sh("cat ~/note", "--home=other").Exits(1)
		h.Sh("cat ~/note").Exits(1)

		// A link that one run leaves must not steer the next one's mounts.
		h.Sh("ln -s /usr/bin ~/data", "--home=mine").OK()
		h.Sh("true", "--home=mine", "--ro", h.Mkdir(h.Home+"/data")).Exits(125).Says("symbolic link")
	})
}

func TestPublish(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.StartSh("$A echo-server 127.0.0.1:3000", withAttempt(h)...).Await("listening")
		if ports := h.Inspect().Ports; len(ports) != 0 {
			h.T.Fatalf("published unasked: %v", ports)
		}
		conn, err := net.Dial("tcp", strings.TrimSpace(h.Glassroom("publish", h.Inspect().ID, "0:3000").OK().Stdout))
		h.Must(err)
		defer conn.Close()
		sent := strings.Repeat("hello", 1<<18)
		go func() {
			_, _ = io.WriteString(conn, sent)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		if echoed, err := io.ReadAll(conn); err != nil || string(echoed) != sent {
			h.T.Fatalf("%d of %d bytes came back: %v", len(echoed), len(sent), err)
		}
		h.Sh("true", "--publish", strings.TrimPrefix(conn.RemoteAddr().String(), "127.0.0.1:")+":80").Exits(125).Says("in use")
	})
}

func TestForward(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		h.Must(err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, "from the host\n")
				conn.Close()
			}
		}()
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		h.Sh("$A fetch localhost:"+port, withAttempt(h)...).Prints("ECONNREFUSED")
		h.Sh("$A fetch localhost:"+port, withAttempt(h, "--forward", port)...).Prints("from the host\nok")
		h.Recorded(audit.NetConnect, audit.Allowed, "localhost:"+port)
	})
}
