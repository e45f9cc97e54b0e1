package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"
)

func TestViewFollowsLinksAsTheSandboxWould(t *testing.T) {
	usr, outside := t.TempDir(), t.TempDir()
	if err := errors.Join(
		os.Mkdir(usr+"/bin", 0o755), os.WriteFile(usr+"/bin/dash", nil, 0o755), os.WriteFile(outside+"/secret", nil, 0o755),
		os.Symlink("../../bin/dash", usr+"/bin/sh"), os.Symlink(outside+"/secret", usr+"/bin/out"), os.Symlink("loop", usr+"/bin/loop"),
	); err != nil {
		t.Fatal(err)
	}
	view := NewView(&Plan{Binds: []Bind{{Source: usr, Target: "/usr"}}, Links: []Link{{Path: "/bin", Target: "usr/bin"}}}, nil)
	if found, err := view.Resolve("/bin/sh"); err != nil || found != (Found{Path: "/usr/bin/dash", Host: usr + "/bin/dash", Mount: "/usr"}) {
		t.Errorf("found %+v, %v", found, err)
	}
	for name, want := range map[string]error{"/bin/out": fs.ErrNotExist, "/bin/loop": syscall.ELOOP, "/../.." + outside: fs.ErrNotExist} {
		if _, err := view.Resolve(name); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}
