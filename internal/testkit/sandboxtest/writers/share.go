package writers

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// Mode is a way to share a folder.
type Mode string

// The workspace's three modes, and the two kinds of share.
const (
	Review     Mode = "review"
	Direct     Mode = "direct"
	ReadOnly   Mode = "readonly"
	ReadShare  Mode = "ro"
	WriteShare Mode = "rw"
)

// Modes lists every Mode.
var Modes = []Mode{Review, Direct, ReadOnly, ReadShare, WriteShare}

// WritesThrough reports whether the sandbox's writes go to the host at once.
func (m Mode) WritesThrough() bool { return m == Direct || m == WriteShare }

func (m Mode) isShare() bool { return m == ReadShare || m == WriteShare }

// Inotify is the state of the host's inotify, as glassroom finds it.
type Inotify string

// The zero value is an inotify that works.
const (
	Unavailable  Inotify = "unavailable"
	OutOfWatches Inotify = "out-of-watches"
	Overflowing  Inotify = "overflowing"
)

// Setup says how a folder is shared.
type Setup struct {
	Mode    Mode
	Inotify Inotify
	// Cold leaves out the calls that would first make the sandbox fill its caches.
	Cold bool
	// Remote, if set, makes the host's calls. It is on another machine, in the folder that is the home here.
	Remote *Worker
}

// Share is a shared folder, with a worker in it on each side of the wall.
type Share struct {
	Setup
	Host, Inside *Worker

	h *sandboxtest.Host
}

// noise is a folder for events that mean nothing.
var noise = []fileop.Op{
	{Kind: fileop.Mkdir, Path: "noise"},
	{Kind: fileop.Write, Path: "noise/0"},
	{Kind: fileop.Write, Path: "noise/1"},
}

// Start has the host carry out the first ops in a new folder, and then starts a sandbox that shares it.
func Start(h *sandboxtest.Host, setup Setup, first ...fileop.Op) *Share {
	h.T.Helper()
	s := &Share{Setup: setup, Host: setup.Remote, h: h}
	if s.Host == nil {
		s.Host = StartWorker(h, "host", h.Command(Program(h.T)))
		s.Host.Must(fileop.Op{Kind: fileop.Enter, Path: h.Home})
	}
	folder, flag := h.Project, "--workspace="+string(s.Mode)
	if s.Mode.isShare() {
		folder = h.Home + "/share"
		flag = "--" + string(s.Mode) + "=" + folder
		s.Host.Must(fileop.Op{Kind: fileop.Mkdir, Path: "share"})
	}
	s.Host.Must(slices.Concat([]fileop.Op{{Kind: fileop.Enter, Path: filepath.Base(folder)}}, noise, first)...)

	cmd := Sandboxed(h, flag)
	LimitInotify(h, cmd, s.Inotify)
	s.Inside = StartWorker(h, "inside", cmd)
	s.Inside.Must(fileop.Op{Kind: fileop.Enter, Path: folder})
	if !s.Cold {
		s.Inside.Must(slices.Repeat([]fileop.Op{{Kind: fileop.Lstat, Path: "noise/0"}}, 250)...)
		s.Inside.Must(fileop.Op{Kind: fileop.Tree, Path: "."})
	}
	return s
}

// Sandboxed prepares a run of the worker, with flags of run.
func Sandboxed(h *sandboxtest.Host, flags ...string) *exec.Cmd {
	program := Program(h.T)
	return h.CLI(slices.Concat([]string{"run", "--ro=" + filepath.Dir(program)}, flags, []string{"--", program})...)
}

// LimitInotify has a command of an ordinary user start in a user namespace whose
// own limits leave inotify in that state. The machine's limits stay as they are.
func LimitInotify(h *sandboxtest.Host, cmd *exec.Cmd, state Inotify) {
	limit := map[Inotify][]string{Unavailable: {"max_inotify_instances", "0"}, OutOfWatches: {"max_inotify_watches", "3"}}[state]
	if limit == nil {
		return
	}
	cmd.Args = slices.Concat([]string{"worker", "limit"}, limit, []string{cmd.Path}, cmd.Args[1:])
	cmd.Path = Program(h.T)
	attr := cmd.SysProcAttr
	attr.Cloneflags = unix.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: h.UID, HostID: h.UID, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: h.GID, HostID: h.GID, Size: 1}}
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_RESOURCE}
	if attr.Credential != nil {
		attr.Credential.Groups = nil
		attr.GidMappingsEnableSetgroups = true
	}
}

// mayBeStale is the one exemption: the kernel's overlay does not follow changes below it.
func (s *Share) mayBeStale() bool { return s.h.Kind == "container" && s.Mode == Review }

// Overflow stops glassroom's helpers, so that none can read events, and makes more than inotify
// queues. The events of whatever the host does before it calls resume are therefore lost.
func (s *Share) Overflow() (resume func()) {
	s.h.T.Helper()
	queue, err := strconv.Atoi(strings.TrimSpace(s.h.Read("/proc/sys/fs/inotify/max_queued_events")))
	s.h.Must(err)
	helpers := s.helpers()
	for _, pid := range helpers {
		s.h.Must(unix.Kill(pid, unix.SIGSTOP))
		stopped := func() bool { return strings.Contains(s.h.Read("/proc/"+strconv.Itoa(pid)+"/status"), "(stopped)") }
		if !sandboxtest.Eventually(stopped) {
			s.h.T.Fatalf("process %d never stopped", pid)
		}
	}
	s.Host.Must(fileop.Op{Kind: fileop.Flood, Path: "noise", N: queue + 100})
	return func() {
		for _, pid := range helpers {
			s.h.Must(unix.Kill(pid, unix.SIGCONT))
		}
	}
}

// helpers lists the supervisor's children.
func (s *Share) helpers() []int {
	lists, err := filepath.Glob("/proc/" + strconv.Itoa(s.Inside.Job.Cmd.Process.Pid) + "/task/*/children")
	s.h.Must(err)
	var pids []int
	for _, list := range lists {
		children, _ := os.ReadFile(list) // a thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			pid, err := strconv.Atoi(child)
			s.h.Must(err)
			pids = append(pids, pid)
		}
	}
	if len(pids) == 0 {
		s.h.T.Fatal("found no process of the sandbox")
	}
	return pids
}
