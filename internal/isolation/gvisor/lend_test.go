//go:build integration

package gvisor

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	_ "github.com/glassroom-sandbox/glassroom/internal/helper/builtin"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// The test stands where the kernel would, as the user who owns the snapshot.
func TestLentMemoryCanBeReadAndNotChanged(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "lend")
	must(err)
	defer os.RemoveAll(dir)
	if os.Geteuid() == 0 {
		self, err := os.ReadFile("/proc/self/exe")
		must(errors.Join(err, os.Chmod(dir, 0o777), os.WriteFile(dir+"/test", self, 0o755)))
		cmd := exec.Command(dir+"/test", "-test.run=^"+t.Name()+"$")
		cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	must(os.WriteFile(dir+"/pages", []byte("saved"), 0o600))
	pages, err := os.Open(dir + "/pages")
	must(err)
	change := func(fd int) (chmod, reopen error) {
		f, reopen := os.OpenFile("/proc/self/fd/"+strconv.Itoa(fd), os.O_WRONLY, 0)
		f.Close()
		return unix.Fchmod(fd, 0o600), reopen
	}
	must(errors.Join(change(int(pages.Fd()))))

	owner, err := jail.NewIdentity()
	must(err)
	files, err := jail.Start(helper.Files, owner, isolation.Options{})
	must(err)
	defer files.Destroy()
	lender, borrower, err := setup.SocketPair(unix.SOCK_SEQPACKET)
	must(err)
	defer borrower.Close()
	parcel := &files.Parcel
	settings := setup.Files{Loans: []setup.Loan{{Paths: []string{pages.Name()}, To: parcel.Add(lender)}}, Observations: parcel.Add(pages)}
	must(jail.Configure(files, &settings))

	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(int(borrower.Fd()), make([]byte, 1), rights, 0)
	if err != nil || n == 0 {
		t.Fatal(err, files.Cause())
	}
	messages, err := unix.ParseSocketControlMessage(rights)
	must(err)
	fds, err := unix.ParseUnixRights(&messages[0])
	must(err)
	defer unix.Close(fds[0])
	text := make([]byte, 5)
	if _, err := unix.Read(fds[0], text); string(text) != "saved" {
		t.Errorf("read %q, %v", text, err)
	}
	if chmod, reopen := change(fds[0]); !errors.Is(chmod, unix.EROFS) || !errors.Is(reopen, unix.EROFS) {
		t.Errorf("changing it got %v and %v, want EROFS", chmod, reopen)
	}
}
