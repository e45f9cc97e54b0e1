package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// containerShell is a shell in a sandbox that takes turns with the host.
type containerShell struct {
	host  *sandboxtest.Host
	job   *sandboxtest.Job
	input io.WriteCloser
	turns int
}

func startContainerShell(h *sandboxtest.Host, flags ...string) *containerShell {
	h.T.Helper()
	cmd := h.CLI(append(append([]string{"run"}, flags...), "--", "sh")...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	s := &containerShell{host: h, job: h.Start(cmd), input: input}
	s.run("true")
	return s
}

// run returns what a script prints on either output.
func (s *containerShell) run(script string) string {
	s.host.T.Helper()
	s.turns++
	start, end := len(s.job.Stdout.String()), fmt.Sprintf("<turn %d>\n", s.turns)
	_, err := fmt.Fprintf(s.input, "{ %s\n} 2>&1 </dev/null; printf '%s'\n", script, end)
	s.host.Must(err)
	s.job.Await(end)
	return strings.TrimSpace(strings.TrimSuffix(s.job.Stdout.String()[start:], end))
}

func (s *containerShell) expect(script, want string) {
	s.host.T.Helper()
	if got := s.run(script); got != strings.TrimSpace(want) {
		s.host.T.Fatalf("%s\nprinted %q\nwanted  %q", script, got, want)
	}
}

func (s *containerShell) end() sandboxtest.Result {
	s.host.T.Helper()
	s.host.Must(s.input.Close())
	return s.job.Wait().OK()
}

// inEachContainerShare gives a test a folder that is shared in each way, and the flags for that.
func inEachContainerShare(t *testing.T, ways []string, test func(h *sandboxtest.Host, dir string, flags []string)) {
	for _, way := range ways {
		t.Run(way, func(t *testing.T) {
			sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
				if way == "ro" || way == "rw" {
					dir := h.Mkdir(h.Dir + "/shared")
					test(h, dir, []string{"--" + way, dir})
				} else {
					test(h, h.Project, []string{"--workspace=" + way})
				}
			})
		})
	}
}

var containerHostChanges = []string{
	"echo a longer text > a",
	"echo saved > a.new; mv a.new a",
	"echo new > n",
	"chmod 755 a",
	"chmod 644 a",
	"rm n",
	"mv d d.old; mkdir d; echo other > d/f; rm -r d.old",
	"ln -sfn d link",
	"rm -r d; echo file > d",
	"rm d a; mkdir -p d/sub a; echo deep > d/sub/f",
}

func TestContainerFollowsTheHost(t *testing.T) {
	const look = `for f in a n d d/f d/sub/f link link/f; do
		stat -c '%n %A %s' $f 2>/dev/null || :; if [ -x $f ]; then echo runs; fi; cat $f 2>/dev/null || :; done; find . | sort`
	inEachContainerShare(t, []string{"readonly", "ro", "direct", "rw", "review"}, func(h *sandboxtest.Host, dir string, flags []string) {
		cd := "cd " + dir + "; "
		h.HostSh(cd + "echo 1 > a; mkdir d; echo 2 > d/f; ln -s a link")
		inside := startContainerShell(h, flags...)
		inside.expect(cd+look, h.HostSh(cd+look))
		for _, change := range containerHostChanges {
			inside.expect(look, h.HostSh(cd+change+"; "+look))
		}
		inside.end()
	})
}

// The shell's own commands start no program, and its tests open no file.
func TestContainerFollowsTheHostWithinOneProgram(t *testing.T) {
	const (
		reads = `for f in a n d/f d/sub/f link link/f; do line=none; { read -r line < $f || :; } 2>/dev/null; echo $f $line; done`
		tests = `echo *; for f in a n d d/f link/f; do for is in e d x; do if [ -$is $f ]; then echo $f $is; fi; done; done`
	)
	for name, test := range map[string]struct {
		look string
		ways []string
	}{"reads": {reads, []string{"readonly", "ro", "review"}}, "tests": {tests, []string{"readonly", "ro"}}} {
		t.Run(name, func(t *testing.T) {
			inEachContainerShare(t, test.ways, func(h *sandboxtest.Host, dir string, flags []string) {
				cd := "cd " + dir + "; "
				h.HostSh(cd + "echo 1 > a; mkdir d; echo 2 > d/f; ln -s a link")
				inside := startContainerShell(h, append(flags, h.Policy("audit: {files: changes}"))...)
				inside.expect(cd+test.look, h.HostSh(cd+test.look))
				for _, change := range containerHostChanges {
					if flags[0] == "--workspace=review" && strings.HasPrefix(change, "chmod") {
						continue // there, a new mode binds from the next program on
					}
					inside.expect(test.look, h.HostSh(cd+change+"; "+test.look))
				}
				inside.end()
			})
		})
	}
}

func TestContainerFollowsTheHostThroughALinkFromOutside(t *testing.T) {
	inEachContainerShare(t, []string{"readonly", "ro"}, func(h *sandboxtest.Host, dir string, flags []string) {
		h.Write(dir+"/d/a", "old\n")
		inside := startContainerShell(h, flags...)
		const look = "read -r line < /tmp/way/a; echo $line; [ -e /tmp/way/../n ] && echo n"
		inside.expect("ln -s "+dir+"/d /tmp/way; "+look, "old")
		h.HostSh("cd " + dir + "; echo new > tmp; mv tmp d/a; touch n")
		inside.expect(look, "new\nn")
		inside.end()
	})
}

func TestContainerFoldersKeepTheirInodeNumbers(t *testing.T) {
	inEachContainerShare(t, []string{"readonly", "review"}, func(h *sandboxtest.Host, _ string, flags []string) {
		h.Write("d/sub/f", "")
		inside := startContainerShell(h, flags...)
		const numbers = "stat -c %d:%i d d/sub d/sub/f"
		before := inside.run(numbers)
		h.Write("new", "seen")
		inside.expect("cat new", "seen")
		inside.expect(numbers, before)
		inside.end()
	})
}

func TestContainerFollowsAFoldersMode(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		h.Write("d/sub/f", "")
		inside := startContainerShell(h, "--workspace=readonly")
		for _, turn := range [][2]string{{"755", "reached"}, {"600", ""}, {"755", "reached"}} {
			h.HostSh("chmod " + turn[0] + " d")
			inside.expect("[ -e d/sub/f ] && echo reached", turn[1])
		}
		inside.end()
	})
}

func TestContainerWatchersOutlastARefresh(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		h.HostSh("echo 1 > before; echo 1 > after")
		h.Write("watch.py", `import ctypes, os
libc = ctypes.CDLL(None)
def append(name):
    with open(name, "a") as f: f.write("more")
append("before")
for name in "before", "after":
    events = libc.inotify_init1(os.O_NONBLOCK)
    libc.inotify_add_watch(events, name.encode(), 2)  # IN_MODIFY
    for _ in range(3):
        append(name)
        print(name, len(os.read(events, 4096)))
        os.system("true")
`)
		h.Sh("/usr/bin/python3 watch.py").OK().Prints(strings.Repeat("before 16\n", 3) + strings.Repeat("after 16\n", 3))
	})
}

func TestContainerSaysWhenASharedFileWasReplaced(t *testing.T) {
	sandboxtest.EachUser(t, "container", func(h *sandboxtest.Host) {
		replaced, edited := h.Write(h.Dir+"/replaced", "1\n"), h.Write(h.Dir+"/edited", "1\n")
		inside := startContainerShell(h, "--rw", replaced, "--rw", edited)
		h.HostSh("cd " + h.Dir + "; echo 2 >> edited; echo 2 > new; mv new replaced")
		inside.expect("cd "+h.Dir+"; echo 3 >> edited; echo 3 >> replaced; cat edited", "1\n2\n3")
		inside.end().Says(replaced + " was replaced").Omits(edited)
	})
}

func TestContainerWallsOutlastARefresh(t *testing.T) {
	inEachContainerShare(t, []string{"readonly", "review"}, func(h *sandboxtest.Host, _ string, flags []string) {
		h.HostSh("mkdir app; for f in .env app/.env plain app/plain; do echo old > $f; done")
		inside := startContainerShell(h, flags...)
		inside.expect("cat plain app/plain; ls host.sock host.fifo 2>/dev/null", "old\nold")

		h.HostSh("for f in .env app/.env plain app/plain; do echo new > $f.tmp; mv $f.tmp $f; done; mkfifo host.fifo")
		inside.expect("cat plain app/plain .env app/.env", "new\nnew\ncat: .env: Permission denied\ncat: app/.env: Permission denied")
		h.HostSh("rm .env; echo again > .env")
		inside.expect("cat .env", "cat: .env: Permission denied")

		listener, err := net.Listen("unix", h.Path("host.sock"))
		h.Must(err)
		defer listener.Close()
		h.Own("host.sock")
		const connect = `perl -MIO::Socket::UNIX -e '$server = IO::Socket::UNIX->new(Local => "/tmp/own.sock", Listen => 1) or die $!;
			print IO::Socket::UNIX->new(Peer => $_) ? "connects\n" : "refused\n" for "/tmp/own.sock", "host.sock"'`
		inside.expect("[ -S host.sock ] && "+connect, "connects\nrefused")

		// The host reads its pipe, so a writer that reached it would not get ENXIO.
		pipe, err := os.OpenFile(h.Path("host.fifo"), os.O_RDONLY|unix.O_NONBLOCK, 0)
		h.Must(err)
		defer pipe.Close()
		const write = `mkfifo /tmp/own.fifo; perl -MFcntl -e 'sysopen R, "/tmp/own.fifo", O_RDONLY|O_NONBLOCK;
			print sysopen(W, $_, O_WRONLY|O_NONBLOCK) ? "opens\n" : "$!\n" for "/tmp/own.fifo", "host.fifo"'`
		inside.expect(write, "opens\nNo such device or address")

		if flags[0] == "--workspace=readonly" {
			inside.expect("touch plain", "touch: cannot touch 'plain': Read-only file system")
		}
		inside.end()
	})
}

func TestContainerWritesThroughBesideTheHost(t *testing.T) {
	inEachContainerShare(t, []string{"direct", "rw"}, func(h *sandboxtest.Host, dir string, flags []string) {
		cd := "cd " + dir + "; "
		inside := startContainerShell(h, flags...)
		inside.expect(cd+"exec 3>> log; echo 1 >&3; [ -e lock ]", "")
		h.HostSh(cd + "echo 2 >> log; echo host > lock")
		inside.expect("echo 3 >&3; set -C; for f in lock free; do (echo run > $f) 2>/dev/null; cat $f; done", "host\nrun")
		h.HostSh(cd + "cp log log.new; echo 4 >> log.new; mv log.new log")
		inside.expect("echo 5 >> log", "")
		inside.end()
		if got := h.Read(dir + "/log"); got != "1\n2\n3\n4\n5\n" {
			h.T.Errorf("the host has %q", got)
		}
	})
}
