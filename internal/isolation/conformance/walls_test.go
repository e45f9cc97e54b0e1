package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestNoPrivileges(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		const none = "0000000000000000 "
		h.Sh(`id -u; for set in Inh Prm Eff Bnd; do printf '%s ' $(grep Cap$set /proc/self/status | cut -f2); done; echo
			grep NoNewPrivs /proc/self/status | cut -f2
			for what in uname setuid mount packet vsock io_uring trace-init; do printf '%s ' $($A $what); done`, withAttempt(h)...).OK().
			Prints("1000\n" + strings.Repeat(none, 4) + "\n1\n" + map[string]string{
				"gvisor":    "ok EPERM EPERM EPERM EAFNOSUPPORT ENOSYS EPERM",
				"container": "ok EINVAL EPERM EAFNOSUPPORT EAFNOSUPPORT ENOSYS EPERM",
				"microvm":   "ok EPERM EPERM EAFNOSUPPORT EAFNOSUPPORT ENOSYS EPERM",
			}[h.Kind])
	})
}

func TestGuestInitOutlivesTheWorkloadsSignals(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Sh(`for s in HUP INT QUIT TERM ABRT SEGV USR1 TSTP STOP KILL; do kill -$s 1; done 2>/dev/null
			sleep 0.2; $A read /proc/1/environ; $A read /proc/self/environ`, withAttempt(h)...).OK().Prints("EACCES\nok")
	})
}

func TestOnlyScratchHomeAndWorkspaceAreWritable(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		script := `for place in /tmp /var/tmp /dev/shm ~ . / /etc; do printf '%s ' $($A write $place/new); done`
		h.Sh(script, withAttempt(h)...).OK().Says("ok ok ok ok ok EROFS EROFS")
		h.Recorded(audit.FileWrite, audit.Blocked, "/etc/new")
		h.Sh(script, withAttempt(h, "--root=ephemeral")...).Says(either(h.Kind != "container", "ok ok ok ok ok ok ok", "use isolation: gvisor"))
		h.Sh(`ls /tmp/new /var/tmp/new /dev/shm/new ~/new new /new /etc/new 2>/dev/null`, "-q").Prints("")
		if h.Exists("new") || h.Exists(h.Home+"/new") {
			h.T.Fatal("a write reached the host")
		}
	})
}

func TestStrictScratchIsNotExecutable(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		script := `for place in /tmp ~; do $A exec-copy $A $place/copy uname; done`
		h.Sh(script, withAttempt(h)...).OK().Prints("ok\nok")
		h.Sh(script, withAttempt(h, "--level=strict")...).OK().Prints("EACCES\nEACCES")
	})
}

func TestNothingOfTheCallerIsInherited(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Env = append(h.Env, "CANARY=from-the-caller", "PASSED=on-purpose")
		neighbour := h.Start(h.Command("sleep", "77.7"))
		key := 0x67720000 + os.Getpid()&0xffff
		segment, err := unix.SysvShmGet(key, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o666)
		h.Must(err)
		defer unix.SysvShmCtl(segment, unix.IPC_RMID, nil) //nolint:errcheck // best effort
		abstract := fmt.Sprintf("@glassroom-test-%d", os.Getpid())
		listener, err := net.Listen("unix", abstract)
		h.Must(err)
		defer listener.Close()
		open, err := os.Open(h.Write(h.Dir+"/open", "open"))
		h.Must(err)
		defer open.Close()

		tries := fmt.Sprintf(`$A shmget %d; $A dial unix %s; $A read /proc/self/fd/3; $A read /proc/self/fd/1000; $A read /proc/%d/cmdline
			echo "[$CANARY] [$PASSED]"`, key, abstract, neighbour.Cmd.Process.Pid)
		inherit := func(cmd *exec.Cmd) *exec.Cmd {
			cmd.ExtraFiles = make([]*os.File, 998)
			cmd.ExtraFiles[0], cmd.ExtraFiles[997] = open, open
			return cmd
		}
		h.Start(inherit(h.Command("sh", "-c", "A="+attemptProgram(h)+"\n"+tries))).Wait().
			Prints("ok\nok\nok\nok\nok\n[from-the-caller] [on-purpose]")
		const search = `cat /proc/*/environ /proc/*/cmdline 2>&1 >/tmp/all | :; grep -c 'from-the-[c]aller\|77[.]7' /tmp/all`
		args := append([]string{"run"}, withAttempt(h, "-e", "PASSED", "--", "sh", "-c", tries+"\n"+search)...)
		h.Start(inherit(h.CLI(args...))).Wait().Prints("ENOENT\nECONNREFUSED\nENOENT\nENOENT\nENOENT\n[] [on-purpose]\n0")
	})
}

func TestOnlyGrantedFilesExist(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Write(h.Home+"/.ssh/id_ed25519", "key")
		data, out := h.Write(h.Dir+"/data/file", "data"), h.Dir+"/out/deep"
		h.Must(os.Symlink(data, h.Path("link")))
		script := fmt.Sprintf(`for f in ~/.ssh/id_ed25519 %[1]s link %[2]s/runs; do $A read $f; done; $A write %[1]s; $A write %[3]s/result`, data, h.State, out)
		h.Sh(script, withAttempt(h)...).Prints("ENOENT\nENOENT\nENOENT\nENOENT\nENOENT\nENOENT")
		h.Recorded(audit.FileRead, audit.Blocked, ".ssh/id_ed25519")
		h.Recorded(audit.FileRead, audit.Blocked, data)
		h.Sh(script, withAttempt(h, "--ro", h.Dir+"/data", "--rw", out)...).Prints("ENOENT\nok\nok\nENOENT\nEROFS\nok")
		if h.Read(out+"/result") != "written" || h.Read(data) != "data" {
			h.T.Fatal("writes did not go where the policy says")
		}
		h.Sh(`cat `+data+`; echo more >> `+out+`/result`, "-q", "--ro", data, "--rw", out+"/result").OK().Prints("data")
		if h.Read(out+"/result") != "writtenmore\n" {
			h.T.Fatal("a single file was not written through")
		}
	})
}

// stateRefusal is the error for a path in the state folder. The file server refuses it, and a container covers it.
func stateRefusal(h *host) string { return either(h.Kind == "container", "ENOENT", "EACCES") }

func TestStateFolderIsNeverVisible(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Write(h.Dir+"/beside", "beside")
		h.Sh(fmt.Sprintf(`cat %s/beside; $A read %s/runs`, h.Dir, h.State), withAttempt(h, "--ro", h.Dir)...).OK().
			Prints("beside" + stateRefusal(h))
		h.Sh("true", "--ro", h.State+"/runs").Exits(125).Says("state folder")
	})
}

func TestGrantedLinkCannotLeaveTheProject(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Must(os.Symlink(h.Mkdir(h.Home+"/.ssh"), h.Path("out")))
		h.Must(os.Symlink(h.Mkdir("real"), h.Path("alias")))
		h.Sh("true", "--rw", "out").Exits(125).Says("link out of the project")
		h.Sh("true", "--rw", "out/deeper").Exits(125).Says("link out of the project")
		h.Sh("echo through > alias/file", "--rw", "alias").OK()
		if h.Read("real/file") != "through\n" || h.Exists(h.Home+"/.ssh/deeper") {
			h.T.Fatal("writes did not go where the policy says")
		}
	})
}

// isReadable reports whether something is queued at a socket, without waiting.
func isReadable(h *host, socket syscall.Conn) bool {
	raw, err := socket.SyscallConn()
	h.Must(err)
	var ready int
	h.Must(raw.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		}
	}))
	h.Must(err)
	return ready > 0
}

func TestHostSocketsCannotBeReached(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		shared := h.Mkdir(h.Dir + "/shared")
		for _, folder := range []string{shared, h.Project} {
			stream, err := net.ListenUnix("unix", &net.UnixAddr{Name: folder + "/stream"})
			h.Must(err)
			defer stream.Close()
			datagram, err := net.ListenPacket("unixgram", folder+"/datagram")
			h.Must(err)
			defer datagram.Close()
			h.Own(folder)
			tries := fmt.Sprintf("$A dial unix %[1]s/stream; $A sendto %[1]s/datagram", folder)
			// The sender has ended, so what it sent is queued by now.
			arrived := func() (connection, message bool) {
				if connection = isReadable(h, stream); connection {
					accepted, err := stream.Accept()
					h.Must(err)
					accepted.Close()
				}
				if message = isReadable(h, datagram.(*net.UnixConn)); message {
					_, _, err := datagram.ReadFrom(make([]byte, 8))
					h.Must(err)
				}
				return connection, message
			}
			h.HostSh("A=" + attemptProgram(h) + "; " + tries)
			if connection, message := arrived(); !connection || !message {
				h.T.Fatal("the sockets do not work even on the host")
			}
			flags := []string{"--ro=" + shared, "--rw=" + shared}
			if folder == h.Project {
				flags = []string{"--workspace=review", "--workspace=readonly", "--workspace=direct"}
			}
			for _, flag := range flags {
				// Beside a write-through folder, a container cannot even make a datagram socket.
				noDatagrams := h.Kind == "container" && (flag == "--rw="+shared || flag == "--workspace=direct")
				h.Sh(tries, withAttempt(h, flag)...).OK().Prints("ECONNREFUSED\n" + either(noDatagrams, "EACCES", "ECONNREFUSED"))
				if connection, message := arrived(); connection || message {
					h.T.Fatalf("%s: connected %t, sent %t", flag, connection, message)
				}
			}
		}
		h.Sh(fmt.Sprintf(`for s in /tmp/own ~/own own %s/own @own; do $A listen-and-dial unix $s; done
			$A listen-and-dial tcp localhost:0`, shared), withAttempt(h, "--rw", shared)...).Prints(strings.Repeat("ok\n", 6))
	})
}

func TestHostFIFOInAReadOnlyFolderIsDead(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		fifo := h.Mkdir(h.Home+"/shared") + "/fifo"
		h.Must(unix.Mkfifo(fifo, 0o666))
		h.Own(fifo)
		reader, err := os.OpenFile(fifo, os.O_RDONLY|unix.O_NONBLOCK, 0)
		h.Must(err)
		defer reader.Close()
		h.Start(h.Command(attemptProgram(h), "fifo", fifo)).Wait().Prints("ok")
		h.Sh("$A fifo "+fifo, withAttempt(h, "--ro", h.Home+"/shared")...).Prints(either(h.Kind == "gvisor", "EPERM", "ENXIO"))
		h.Sh("mkfifo own; echo through > own & cat own", "-q").OK().Prints("through")
	})
}

func TestDeniedSyscalls(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Sh("$A uname; $A listen-and-dial tcp 127.0.0.1:0", withAttempt(h)...).Prints("ok\nok")
		h.Sh("$A uname; $A listen-and-dial tcp 127.0.0.1:0", withAttempt(h, h.Policy("syscalls: {deny: [uname, socket]}"), "--forward=9")...).Prints("EPERM\nEPERM")
		if e := h.Recorded(audit.Syscall, audit.Blocked, "uname"); e.Rule != "syscalls.deny[0]" || e.Exe != attemptProgram(h) {
			h.T.Fatalf("recorded %+v", e)
		}
	})
}

func TestNoSetIDFileReachesTheHost(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Sh(`cp /bin/true a; chmod 700 a; chmod u+s a; cp a b; chmod g+s b; $A set-id c`, withAttempt(h, "--workspace=direct")...).
			Prints("EPERM").Says("'a': Operation not permitted", "'b': Operation not permitted")
		for _, name := range []string{"a", "b", "c"} {
			info, err := os.Stat(h.Path(name))
			if err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 || name == "a" && (err != nil || info.Mode() != 0o700) {
				h.T.Fatalf("%s: %v, %v", name, info, err)
			}
		}
	})
}

func TestNeverHostRoot(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		job := h.StartSh("echo ready; sleep 60", "-q").Await("ready")
		for _, pid := range jail.Descendants(job.Cmd.Process.Pid) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			for line := range strings.Lines(string(status)) {
				fields := strings.Fields(line)
				isID := fields[0] == "Uid:" || fields[0] == "Gid:" || fields[0] == "Groups:"
				if h.Root && isID && strings.Contains(strings.Join(fields, " ")+" ", " 0 ") {
					h.T.Errorf("process %d is root on the host: %s", pid, line)
				}
			}
		}
		if len(jail.Descendants(job.Cmd.Process.Pid)) < 2 {
			h.T.Fatal("found no sandbox")
		}
	})
}
