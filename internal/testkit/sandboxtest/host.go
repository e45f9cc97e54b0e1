package sandboxtest

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// KindsVariable, if set, replaces Kinds with a list of its own, separated by commas.
const KindsVariable = "GLASSROOM_TEST_KINDS"

// UserVariable, if it is "user" or "root", leaves out the tests of the other.
const UserVariable = "GLASSROOM_TEST_USER"

// Kinds lists the kinds of isolation that run Linux programs quickly. An emulated
// microVM takes seconds to start, so it is tested only where it is asked for.
var Kinds = strings.Split(cmp.Or(os.Getenv(KindsVariable), "gvisor,container"), ",")

// ForegroundGit is a variable for a test's git on the host. Without it a commit
// returns while git's maintenance still writes to the repository. No sandbox inherits it.
const ForegroundGit = "GIT_CONFIG_PARAMETERS='gc.autoDetach=false'"

// The ordinary user that root becomes in tests. No account has these ids.
const (
	ordinaryID = 54321
	// OtherGroup is a supplementary group of that user.
	OtherGroup = 54322
)

// Host is one user's machine, made for one test.
type Host struct {
	T    *testing.T
	Kind string
	// Root says that glassroom is started by root.
	Root     bool
	UID, GID int
	// Dir holds the three below, and room for a test's other files.
	Dir, Home, Project, State string
	// Cwd is where commands start; at first, Project.
	Cwd string
	// Env is the whole environment of commands. Later entries win.
	Env []string
	// Binary is the glassroom to run. Empty is the one that Binary builds.
	Binary string
}

// Each runs a test for every kind of isolation, as every user that this
// process can be: an ordinary one and, if it is root, root.
func Each(t *testing.T, test func(*Host)) {
	for _, kind := range Kinds {
		t.Run(kind, func(t *testing.T) { EachUser(t, kind, test) })
	}
}

// EachKind is Each as the ordinary user alone, for what does not depend on the caller.
func EachKind(t *testing.T, test func(*Host)) {
	for _, kind := range Kinds {
		if os.Getenv(UserVariable) != "root" {
			t.Run(kind, func(t *testing.T) { test(New(t, kind, false)) })
		}
	}
}

// EachUser is Each for one kind.
func EachUser(t *testing.T, kind string, test func(*Host)) {
	only := os.Getenv(UserVariable)
	if only != "root" {
		t.Run("user", func(t *testing.T) { test(New(t, kind, false)) })
	}
	if only != "user" && os.Geteuid() == 0 {
		t.Run("root", func(t *testing.T) { test(New(t, kind, true)) })
	}
}

// New makes a host with an empty home and an empty project in it.
func New(t *testing.T, kind string, root bool) *Host {
	t.Helper()
	// Unlike t.TempDir, this can be entered by another user.
	dir, err := os.MkdirTemp("", "glassroom-test")
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	h := &Host{
		T: t, Kind: kind, Root: root, UID: os.Geteuid(), GID: os.Getegid(),
		Dir: dir, Home: dir + "/home", Project: dir + "/home/project", State: dir + "/state",
	}
	t.Cleanup(func() {
		if err := store.RemoveTree(dir); err != nil {
			t.Error(err)
		}
	})
	if h.UID == 0 && !root {
		h.UID, h.GID = ordinaryID, ordinaryID
	}
	h.Cwd = h.Project
	h.Env = []string{"HOME=" + h.Home, "USER=tester", "GLASSROOM_HOME=" + h.State, "PATH=" + h.searchPath(), "LANG=C.UTF-8", "TERM=xterm"}
	h.Env = append(h.Env, ForegroundGit)
	if kind == "microvm" {
		h.Env = append(h.Env, "GLASSROOM_KERNEL="+Kernel(t))
	}
	h.Must(os.Chmod(dir, 0o755))
	h.Must(os.MkdirAll(h.Project, 0o755))
	h.shareHelpers()
	h.Own(dir)
	return h
}

// Kernel returns the Debian kernel that `make tools` unpacks, with its modules beside its folder.
func Kernel(t testing.TB) string {
	t.Helper()
	kernels, _ := filepath.Glob(os.Getenv("GLASSROOM_TOOLS") + "/kernel/vm/boot/vmlinuz-*")
	if len(kernels) != 1 {
		t.Fatalf("found the kernels %q, and wanted one; run this through `make integration`", kernels)
	}
	return kernels[0]
}

// KindFlags choose the host's kind of isolation.
func (h *Host) KindFlags() []string {
	if h.Kind == "microvm" {
		return []string{"--isolation=microvm", "--emulate"}
	}
	return []string{"--isolation=" + h.Kind}
}

// searchPath is our own, less what the host's user cannot reach.
func (h *Host) searchPath() string {
	var folders []string
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if h.UID == os.Geteuid() || isPublic(folder) {
			folders = append(folders, folder)
		}
	}
	return strings.Join(folders, ":")
}

func isPublic(folder string) bool {
	info, err := os.Stat(folder)
	return err == nil && info.Mode()&0o001 != 0 && (folder == filepath.Dir(folder) || isPublic(filepath.Dir(folder)))
}

// Must ends the test on an error.
func (h *Host) Must(err error) {
	h.T.Helper()
	if err != nil {
		h.T.Fatal(err)
	}
}

// Path makes a path that is relative to the project absolute.
func (h *Host) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(h.Project, name)
}

// Own gives a tree that the test made to the host's user.
func (h *Host) Own(name string) {
	h.T.Helper()
	h.Must(filepath.WalkDir(h.Path(name), func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, h.UID, h.GID)
	}))
}

// Mkdir makes a folder of the user's, with any above it, and returns its path.
func (h *Host) Mkdir(name string) string {
	h.T.Helper()
	path := h.Path(name)
	if _, err := os.Stat(path); err != nil {
		h.Mkdir(filepath.Dir(path))
		h.Must(os.Mkdir(path, 0o755))
		h.Own(path)
	}
	return path
}

// Write makes a file of the user's, executable if it starts with #!, and returns its path.
func (h *Host) Write(name, content string) string {
	h.T.Helper()
	path, mode := h.Path(name), fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	h.Mkdir(filepath.Dir(path))
	h.Must(os.WriteFile(path, []byte(content), mode))
	h.Own(path)
	return path
}

// Read returns a file's content on the host.
func (h *Host) Read(name string) string {
	h.T.Helper()
	content, err := os.ReadFile(h.Path(name))
	h.Must(err)
	return string(content)
}

// Exists reports whether the host has anything at a path.
func (h *Host) Exists(name string) bool {
	_, err := os.Lstat(h.Path(name))
	return err == nil
}

// Policy writes a policy file outside the project, with a version line on top,
// and returns the flag that names it.
func (h *Host) Policy(yaml string) string {
	h.T.Helper()
	f, err := os.CreateTemp(h.Dir, "policy*.yaml")
	h.Must(err)
	h.Must(f.Close())
	return "--policy=" + h.Write(f.Name(), "version: 1\n"+yaml+"\n")
}
