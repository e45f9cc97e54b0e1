//go:build integration

package vm

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

const (
	// shared is where the machine has a folder of its host's.
	shared = "/srv/shared"
	// outsidePort leads to a worker outside the machine, in that folder.
	outsidePort = "/dev/vport1p1"
)

var virtioModules = []string{
	"drivers/virtio/virtio.ko", "drivers/virtio/virtio_ring.ko", "drivers/virtio/virtio_pci.ko", "drivers/virtio/virtio_pci_modern_dev.ko",
	"drivers/virtio/virtio_pci_legacy_dev.ko", "drivers/char/virtio_console.ko", "fs/fuse/fuse.ko", "fs/fuse/virtiofs.ko",
}

// TestProjectOnVirtioFS is Glassroom on a Mac: it runs in a Linux machine, and the user
// changes the project from outside that, so the machine's inotify says nothing.
func TestProjectOnVirtioFS(t *testing.T) {
	if !sandboxtest.InMachine() {
		bootWithSharedFolder(t)
		return
	}
	command(t, "sh", "-ec", "depmod; modprobe -a virtio_pci virtio_console virtiofs; mkdir -p "+shared)
	must(t, unix.Mount("shared", shared, "virtiofs", 0, ""))
	if !sandboxtest.Eventually(func() bool { return exists(outsidePort) }) {
		t.Fatalf("the machine has no %s, but %s", outsidePort, command(t, "ls", "/dev"))
	}
	port, err := os.OpenFile(outsidePort, os.O_RDWR, 0)
	must(t, err)
	defer port.Close()
	top := writers.Connect(t, "outside", port, port).Must(fileop.Op{Kind: fileop.Shell, Data: `printf %s "$(pwd)"`})

	run := func(name string, mode writers.Mode, test func(*sandboxtest.Host, writers.Setup)) {
		t.Run(string(mode)+"-"+name, func(t *testing.T) {
			home := filepath.Base(t.Name())
			outside := writers.Connect(t, "outside", port, port)
			outside.Must(fileop.Op{Kind: fileop.Enter, Path: top}, fileop.Op{Kind: fileop.Mkdir, Path: home},
				fileop.Op{Kind: fileop.Enter, Path: home}, fileop.Op{Kind: fileop.Mkdir, Path: "project"})
			h := host(t, "gvisor", false)
			h.Home = shared + "/" + home
			h.Project = h.Home + "/project"
			h.Cwd = h.Project
			test(h, writers.Setup{Mode: mode, Remote: outside})
		})
	}
	modes, turns, rounds := []writers.Mode{writers.Review, writers.Direct}, 100, 2
	if sandboxtest.All() {
		modes, turns, rounds = writers.Modes, 1000, 20
	}
	for _, mode := range modes {
		run("turns", mode, func(h *sandboxtest.Host, setup writers.Setup) { writers.TakeTurns(h, setup, turns) })
		run("race", mode, func(h *sandboxtest.Host, setup writers.Setup) {
			setup.Cold = !sandboxtest.All()
			writers.Race(h, setup, rounds)
		})
	}
	run("watch", writers.Review, testWatcherSeesOutsideChanges)
	if sandboxtest.All() {
		run("commits", writers.Direct, func(h *sandboxtest.Host, setup writers.Setup) { writers.RaceCommits(h, setup, 3) })
	}
}

func testWatcherSeesOutsideChanges(h *sandboxtest.Host, setup writers.Setup) {
	setup.Cold = true
	s := writers.Start(h, setup, fileop.Op{Kind: fileop.Write, Path: "source", Data: "old"})
	s.Inside.Must(fileop.Op{Kind: fileop.Watch, Path: "."})
	s.Host.Must(fileop.Op{Kind: fileop.Append, Path: "source", Data: " and new"})
	s.Inside.Must(fileop.Op{Kind: fileop.Await, Data: "modify source"})
	s.Inside.Expect(fileop.Op{Kind: fileop.ReadText, Path: "source"}, "old and new")
	s.Inside.Stop()
}

func bootWithSharedFolder(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start Debian's virtiofsd")
	}
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	files, orders := h.Dir+"/files.sock", h.Dir+"/orders"

	// With no cache, the machine's own kernel sees each change at once.
	// Given a socket that listens, it writes no file of its own under /run.
	daemon := exec.Command("/usr/lib/qemu/virtiofsd", "--fd=3", "-o", "source="+h.Project, "-o", "cache=none", "-o", "xattr")
	daemon.ExtraFiles = []*os.File{listen(t, files)}
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	h.Start(daemon)

	// QEMU joins a pair of named pipes to the port.
	pipe := func(name string) *os.File {
		must(t, unix.Mkfifo(name, 0o600))
		f, err := os.OpenFile(name, os.O_RDWR, 0)
		must(t, err)
		t.Cleanup(func() { f.Close() })
		return f
	}
	// It has the user and the folder of a command of the host's, but no time limit of its own.
	worker, like := exec.Command(writers.Program(t)), h.Command("sh")
	worker.Dir, worker.Env, worker.SysProcAttr = like.Dir, like.Env, like.SysProcAttr
	worker.SysProcAttr.Pdeathsig = syscall.SIGKILL
	worker.Stdin, worker.Stdout = pipe(orders+".out"), pipe(orders+".in")
	h.Start(worker)

	bootWith(t, func(root string) {
		within, err := os.OpenRoot(root)
		must(t, err)
		defer within.Close()
		must(t, within.MkdirAll("."+programs+"/worker", 0o755))
		must(t, within.WriteFile("."+programs+"/worker/worker", []byte(h.Read(writers.Program(t))), 0o755))
	},
		"-object", "memory-backend-memfd,id=memory,size=1G,share=on", "-machine", "memory-backend=memory",
		"-chardev", "socket,id=files,path="+files, "-device", "vhost-user-fs-pci,chardev=files,tag=shared",
		"-chardev", "pipe,id=orders,path="+orders, "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=orders")
}

func listen(t *testing.T, path string) *os.File {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	f, err := listener.File()
	must(t, err)
	t.Cleanup(func() {
		f.Close()
		listener.Close()
	})
	return f
}
