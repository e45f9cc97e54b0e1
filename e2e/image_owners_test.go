//go:build integration

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/serviceimages"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// listenAndRaw is a file's capabilities: net_bind_service, which a sandbox's root has, and net_raw, which it lacks.
	listenAndRaw = "\x01\x00\x00\x02\x00\x24\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

	ownedPasswd = "root:x:0:0:root:/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\ndb:x:70:71::/srv/db:/bin/sh\n"

	listOwned = "cd /srv && attrs db db/key none one two link setuid setgid capable"
	ownedList = `db 70:71 2750 user.kind=6462
db/key 70:71 600
none 0:0 0
one 5:6 664 links 2 user.note=6869
two 5:6 664 links 2 user.note=6869
link 7:8 777
setuid 0:0 4755
setgid 0:71 2755
capable 0:0 755 security.capability=0100000200240000000000000000000000000000`
)

// pushOwned makes an image with all that an unpacked file cannot have on the host.
func pushOwned(t *testing.T, config v1.Config) (name string) {
	program, err := os.ReadFile(sandboxtest.Build(t, "internal/testkit/imagetest/attrs"))
	imagetest.Check(t, err)
	attrs := func(name string, mode int64) imagetest.Entry {
		return imagetest.File(name, string(program)).WithMode(mode)
	}
	layers := append(serviceimages.Layers(t, "/usr/bin/setpriv", "/usr/sbin/useradd"), imagetest.Tar(t,
		imagetest.File("etc/passwd", ownedPasswd), imagetest.File("etc/group", "root:x:0:\nnode:x:1000:\ndb:x:71:\nextra:x:72:node,db\n"),
		attrs("bin/attrs", 0o755), attrs("srv/setuid", 0o4755), attrs("srv/setgid", 0o2755).WithOwner(0, 71),
		attrs("srv/capable", 0o755).WithXattr("security.capability", listenAndRaw),
		imagetest.Dir("srv/db").WithOwner(70, 71).WithMode(0o2750).WithXattr("user.kind", "db"),
		imagetest.File("srv/db/key", "hush\n").WithOwner(70, 71).WithMode(0o600), imagetest.Symlink("srv/db/out", "/etc/hostname"),
		imagetest.File("srv/none", "hush\n").WithMode(0),
		imagetest.File("srv/one", "open\n").WithOwner(5, 6).WithMode(0o664).WithXattr("user.note", "hi"), imagetest.HardLink("srv/two", "srv/one"),
		imagetest.Symlink("srv/link", "db/key").WithOwner(7, 8),
		imagetest.File("root/.tool/run", "#!/bin/sh\necho tool ran\n").WithMode(0o755), imagetest.Symlink("usr/local/bin/tool", "/root/.tool/run"),
		imagetest.File("root/token", "hush\n").WithMode(0o600), imagetest.Dir("app/empty"),
	))
	name = startRegistry(t) + "/owned:1"
	imagetest.Push(t, name, serviceimages.Image(t, config, layers...))
	return name
}

// eachOwnKernel runs a test as each user, on those of the kinds under test that have users.
func eachOwnKernel(t *testing.T, test func(*sandboxtest.Host)) {
	for _, kind := range sandboxtest.Kinds {
		if kind != "container" {
			t.Run(kind, func(t *testing.T) { sandboxtest.EachUser(t, kind, test) })
		}
	}
}

func TestImageOwnersAreSeenAndEnforced(t *testing.T) {
	image := "--image=" + pushOwned(t, v1.Config{})
	eachOwnKernel(t, func(h *sandboxtest.Host) {
		for _, root := range []string{"--root=readonly", "--root=ephemeral"} {
			h.Sh(listOwned+"; cat db/key none link", image, root, "--user=root").OK().Prints(ownedList + "\nhush\nhush\nhush")
			h.Sh(`cd /srv; cat two; tool; ./setuid; ./setgid; ./capable; attrs none
				for f in none db/key link db/out db/../one db/missing /root/token; do cat $f; done 2>&1 | grep -c denied
				{ ls db; cd db; mkdir db/key; echo >>one; chmod 777 none; } 2>&1 | grep -c -e denied -e Read-only -e permitted -e "can't cd"`,
				image, root).OK().Prints("open\ntool ran\n" + strings.Repeat("1000:1000 caps 0\n", 3) + "none 0:0 0\n7\n5")
		}
		h.Must(filepath.WalkDir(h.State+"/images", func(name string, entry fs.DirEntry, err error) error {
			h.Must(err)
			info, err := entry.Info()
			h.Must(err)
			_, capErr := syscall.Getxattr(name, "security.capability", nil)
			if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != h.UID || capErr == nil {
				h.T.Errorf("on the host, %s is %v, %+v", name, info.Mode(), info.Sys())
			}
			return nil
		}))
	})
}

func TestImageSetIDWorksInARunOfRoot(t *testing.T) {
	image := "--image=" + pushOwned(t, v1.Config{})
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		for _, root := range []string{"--root=readonly", "--root=ephemeral"} {
			h.Sh(`as="/usr/bin/setpriv --reuid 9 --regid 9 --clear-groups"
				$as attrs; $as /srv/setuid | cut -d' ' -f1; $as /srv/setgid; $as /srv/capable; $as --no-new-privs /srv/setuid; su db -c 'cat /srv/link'`,
				image, root, "--user=root").OK().Prints("9:9 caps 0\n0:9\n9:71 caps 0\n9:9 caps 400\n9:9 caps 0\nhush")
		}
	})
}

func TestImageOwnersSurviveCopyUpAndCommit(t *testing.T) {
	image := "--image=" + pushOwned(t, v1.Config{WorkingDir: "/app"})
	eachOwnKernel(t, func(h *sandboxtest.Host) {
		h.Sh("cd /srv; touch db/key none setuid setgid capable new; touch -h link; chown 11:12 new; chmod 4710 new; ln new newer; "+listOwned,
			image, "--root=ephemeral", "--user=root").OK().Prints(ownedList)
		h.Glassroom("image", "commit", "touched").OK()
		h.Sh(listOwned+" newer", "--image=touched", "--user=root").OK().Prints(ownedList + "\nnewer 11:12 4710 links 2")
		// The ordinary user can still install things.
		h.Sh("touch /usr/local/bin/mine /app/mine && echo done; touch /etc/mine", "--image=touched", "--root=ephemeral").
			Exits(1).Says("done", "/etc/mine: Permission denied")
	})
}

func TestImageHasOneOwnerOnContainer(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Sh("cd /srv; attrs db/key setuid; ./setuid", "--image="+pushOwned(t, v1.Config{})).OK().
		Prints("db/key 1000:1000 600\nsetuid 1000:1000 755\n1000:1000 caps 0")
}

func ownedConfig(t *testing.T, image v1.Config) glassroom.Config {
	p := policy.Default(policy.Standard)
	p.Image, p.User, p.Filesystem.Root = pushOwned(t, image), policy.UserRoot, policy.RootEphemeral
	return glassroom.Config{Policy: p, StateDir: t.TempDir(), Environ: []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir()}}
}

func startOwned(t *testing.T, config glassroom.Config) *glassroom.Sandbox {
	t.Helper()
	sandbox, err := glassroom.Start(t.Context(), config)
	imagetest.Check(t, err)
	t.Cleanup(func() { _ = sandbox.Close() })
	return sandbox
}

// expectAs checks the output of a script that runs as user, or else the start's error.
func expectAs(t *testing.T, sandbox *glassroom.Sandbox, user, script, want string) {
	t.Helper()
	var out strings.Builder
	process, err := sandbox.Exec(t.Context(), glassroom.Command{Args: []string{"sh", "-c", script}, User: user, Stdout: &out, MergeOutput: true})
	if err == nil {
		_, err = process.Wait()
	}
	if err != nil && !strings.Contains(err.Error(), want) || err == nil && strings.TrimSpace(out.String()) != want {
		t.Errorf("as %q, %s gave %q and %v; want %q", user, script, out.String(), err, want)
	}
}

func TestImageAsIsAndItsUsers(t *testing.T) {
	config := ownedConfig(t, v1.Config{User: "node"})
	config.ImageAsIs = true
	sandbox := startOwned(t, config)
	for user, want := range map[string]string{
		"": "1000 1000 72 /home/node", "root": "0 0 /root", "db": "70 71 72 /srv/db", "70": "70 71 72 /srv/db", "db:extra": "70 72 /srv/db",
		"99": "99 0 /", "99:98": "99 98 /", "ghost": `no user "ghost"`, "db:ghost": `no group "ghost"`,
	} {
		expectAs(t, sandbox, user, "echo $(id -u) $(id -G) $HOME", want)
	}
	expectAs(t, sandbox, "root", "cat /etc/passwd", strings.TrimSpace(ownedPasswd))
	expectAs(t, sandbox, "root", "grep -e ' /tmp ' -e ' /var/tmp ' -e ' /root ' /proc/mounts; attrs /tmp /root", "/tmp 0:0 1777\n/root 0:0 700")
	expectAs(t, sandbox, "root", "sed -i /^node/d /etc/passwd /etc/group; /usr/sbin/useradd -u 1000 new; cut -d: -f1 /etc/passwd", "root\ndb\nnew")
	expectAs(t, sandbox, "new", "id -u; echo logged >/dev/stderr", "1000\nlogged")

	config.ImageAsIs, config.Policy.Workspace.Path = false, t.TempDir()
	expectAs(t, startOwned(t, config), "db", "touch mine; echo $(id -u) $HOME $USER", "70 /srv/db")
	config.Policy.User = policy.UserDefault
	expectAs(t, startOwned(t, config), "root", "id", "only if the policy has `user: root`")
	config.ImageAsIs = true
	if _, err := glassroom.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "user: root") {
		t.Errorf("an image ran as it is without root: %v", err)
	}
}

func TestImageOwnersSurviveASnapshot(t *testing.T) {
	config := ownedConfig(t, v1.Config{})
	config.Daemon, config.Policy.Workspace.Mode = true, policy.WorkspaceNone
	sandbox := startOwned(t, config)
	expectAs(t, sandbox, "", "touch /srv/db/key /srv/capable; cd /srv/db; sleep 600 <../one >/dev/null 2>&1 &", "")
	config.Restore = t.TempDir() + "/snapshot"
	imagetest.Check(t, sandbox.Snapshot(t.Context(), config.Restore, glassroom.SnapshotOptions{}))
	expectAs(t, sandbox, "", listOwned, ownedList)
	for _, config.FilesOnly = range []bool{false, true} {
		restored := startOwned(t, config)
		if restored.Resumed() == config.FilesOnly {
			t.Errorf("with FilesOnly %v, resumed: %v", config.FilesOnly, restored.Resumed())
		}
		expectAs(t, restored, "", listOwned, ownedList)
		expectAs(t, restored, "9:9", "cat /srv/one /srv/link; /srv/setgid", "open\ncat: can't open '/srv/link': Permission denied\n9:71 caps 0")
	}
}
