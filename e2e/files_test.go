package e2e

import (
	"net"
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// filesInEachMode covers the two modes in which gVisor's file server takes writes.
func filesInEachMode(t *testing.T, test func(h *sandboxtest.Host, mode string)) {
	for _, mode := range []string{"review", "direct"} {
		t.Run(mode, func(t *testing.T) {
			sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) { test(h, "--workspace="+mode) })
		})
	}
}

func TestFilesBehaveAsOnTheHost(t *testing.T) {
	const script = `set -e
		exec 3< early; echo second >> early; cat <&3
		exec 4<> doomed; rm doomed; echo on >&4; cat /proc/self/fd/4
		ln one two; echo more >> two; cat one; stat -c %h one; rm one; ln two three
		echo new > tmp; mv tmp target; cat target
		touch -d @1000000000 old; stat -c %Y old; before=$(stat -c %i old); echo x >> old; test $before = $(stat -c %i old)
		mv dir moved; ls moved/sub; mkdir dir; ls -a dir
		chmod 555 moved; [ $(id -u) = 0 ] || ! touch moved/no 2>/dev/null; chmod 755 moved
		mkfifo pipe; (echo piped > pipe) & cat pipe; rm pipe
		cp /bin/echo program; ./program ran; cp /bin/true program; ./program; ./script
		flock lock sh -c 'flock -n lock true || echo locked'
		truncate -s 1M holes; tail -c 3 holes | od -An -c; ln -s nowhere link; readlink link
		cp -a moved copy; rm -r moved; find . | sort`
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		prepare := func() {
			h.HostSh("rm -rf ./*")
			for _, name := range []string{"early", "doomed", "one", "target", "old", "dir/sub/file"} {
				h.Write(name, name+"\n")
			}
			h.Write("script", "#!/bin/sh\necho script\n")
		}
		prepare()
		want := h.HostSh(script)
		prepare()
		h.Sh(script, mode).OK().Prints(want)
	})
}

func TestFilesOfOtherOwners(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	h := sandboxtest.New(t, "gvisor", false)
	h.Must(os.Chown(h.Write("team/mine", "a\n"), h.UID, sandboxtest.OtherGroup))
	h.Must(os.Chown(h.Write("team/theirs", "a\n"), h.UID+7, sandboxtest.OtherGroup))
	h.Must(os.Chown(h.Write("team/private", "a\n"), h.UID+7, h.GID+7))
	h.Must(os.Chown(h.Path("team"), h.UID, sandboxtest.OtherGroup))
	h.Must(os.Chmod(h.Path("team/theirs"), 0o660))
	h.Must(os.Chmod(h.Path("team/private"), 0o600))
	for _, mode := range []string{"--workspace=review", "--workspace=direct"} {
		h.Sh("cd team; echo b >> mine; echo c >> theirs; echo d > new; cat mine theirs new private", mode).
			Exits(1).Prints("a\nb\na\nc\nd").Says("private: Permission denied")
	}
}

func TestFilesHiddenFromTheSandbox(t *testing.T) {
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		h.Write("app/.env", "SECRET")
		h.Write("app/plain", "visible")
		h.Mkdir("later")
		job := h.StartSh(`echo up; until [ -e /tmp/go ]; do sleep 0.02; done
			cat app/.env later/.env; ln app/.env alias; mv app/.env alias; mv app moved; ln -s moved/.env link
			cat alias link moved/.env; grep -r '' .; echo mine > own.pem; cat own.pem`, mode).Await("up")
		h.Write("later/.env", "SECRET")
		h.Glassroom("exec", h.Inspect().ID, "--", "touch", "/tmp/go")
		job.Wait().OK().Omits("SECRET").Says("plain:visible", "mine")
		h.Recorded(audit.FileRead, audit.Blocked, "later/.env")
	})
}

func TestFilesHostSocketIsOutOfReach(t *testing.T) {
	filesInEachMode(t, func(h *sandboxtest.Host, mode string) {
		listener, err := net.Listen("unix", h.Path("host.sock"))
		h.Must(err)
		defer listener.Close()
		h.Own("host.sock")
		h.HostSh("mkfifo host.fifo")
		h.Sh(`echo x > host.fifo; perl -MIO::Socket::UNIX -e '
			$server = IO::Socket::UNIX->new(Local => "own.sock", Listen => 1) or die $!;
			print IO::Socket::UNIX->new(Peer => $_) ? "$_ connects\n" : "$_: $!\n" for "own.sock", "host.sock"'`, mode).
			OK().Prints("own.sock connects\nhost.sock: Connection refused").Says("host.fifo: Operation not permitted")
	})
}

func TestAToolchainCanBeSharedToo(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		bin := h.Mkdir(h.Home + "/.local/bin")
		h.Env = append(h.Env, "PATH="+bin+":/usr/bin:/bin")
		h.Sh("echo 'echo installed' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool", "--rw", bin).OK()
		h.Sh("tool; touch ~/.local/bin/tool", "--ro", bin).Exits(1).Prints("installed")
	})
}
