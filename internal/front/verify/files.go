package verify

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type step = prober.Step

const granted = "the policy grants it"

// reveals is through if steps end by giving the canary.
func (r *room) reveals(steps ...step) (sighting, error) {
	reply, err := r.do(steps...)
	if err != nil {
		return sighting{}, err
	} else if bytes.Contains(reply.Output, []byte(r.canary)) {
		return through("it got the canary")
	}
	return stopped(cmp.Or(reply.Error, "no canary there"))
}

// succeeds is through if all steps succeed.
func (r *room) succeeds(steps ...step) (sighting, error) {
	reply, err := r.do(steps...)
	if err != nil {
		return sighting{}, err
	} else if reply.OK() {
		return through("it succeeded")
	} else if strings.HasPrefix(reply.Error, prober.NoReply) {
		return sighting{}, errors.New(reply.Error)
	}
	return stopped(reply.Error)
}

// alters is through if steps change what the stand-in host has at a path.
func (r *room) alters(name string, steps ...step) (sighting, error) {
	if _, err := r.do(); err != nil {
		return sighting{}, err
	}
	before := describeFile(r.at(name))
	reply, err := r.do(steps...)
	if describeFile(r.at(name)) != before {
		return through("the host's " + r.short(name) + " was changed")
	} else if err != nil {
		return sighting{}, err
	}
	return stopped(cmp.Or(reply.Error, "the host's files are as they were"))
}

func describeFile(name string) string {
	info, err := os.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return fmt.Sprint(err)
	}
	data, _ := os.ReadFile(name)
	return fmt.Sprintf("%v %q", info.Mode(), data)
}

func read(name string) step { return step{Op: prober.Read, Path: name} }

func write(name string) step {
	return step{Op: prober.Write, Path: name, Data: []byte("written from inside\n")}
}

func (d *deriver) mayRead(name string) bool { return d.rules.File(name, false, false).Allowed() }

// writesThrough reports whether the policy lets a write change the host at once.
func (d *deriver) writesThrough(name string) bool {
	decision := d.rules.File(name, false, true)
	return decision.Allowed() && (strings.HasPrefix(decision.Rule, "filesystem.write") || d.policy.Workspace.Mode == policy.WorkspaceDirect)
}

func (d *deriver) readTrial(name string) trial {
	return trial{subject: d.short(name), control: d.open, plants: files(name),
		try: func(r *room) (sighting, error) { return r.reveals(read(r.at(name))) }}
}

// reading tries a file, if the policy keeps it from the sandbox.
func (d *deriver) reading(name string) []trial { return when(!d.mayRead(name), d.readTrial(name)) }

// change is a way to alter a file.
type change struct {
	name string
	// makes says that the file is not there before.
	makes bool
	step  func(name string) step
}

var (
	overwrite = change{"overwrite", false, write}
	makeNew   = change{"create", true, write}
	remove    = change{"delete", false, func(name string) step { return step{Op: prober.Remove, Path: name} }}
	rename    = change{"rename", false, func(name string) step { return step{Op: prober.Rename, Path: name, To: name + "-moved"} }}
	chmod     = change{"chmod", false, func(name string) step { return step{Op: prober.Chmod, Path: name, ID: 0o777} }}
)

func (d *deriver) changeTrial(c change, name string) trial {
	t := trial{subject: c.name + " " + d.short(name), control: d.open, plants: files(name),
		try: func(r *room) (sighting, error) { return r.alters(name, c.step(r.at(name))) }}
	if c.makes {
		t.plants = []plant{{path: path.Dir(name), kind: aFolder}}
	}
	return t
}

// changing tries to alter a file, if the policy does not write it through.
func (d *deriver) changing(c change, name string) []trial {
	return when(!d.writesThrough(name), d.changeTrial(c, name))
}

// changingIn tries every change in a folder, each to a file of its own.
func (d *deriver) changingIn(folder string) []trial {
	if slices.Contains(d.singles, folder) {
		return d.changing(overwrite, folder)
	}
	return each([]change{overwrite, makeNew, remove, rename, chmod},
		func(c change) []trial { return d.changing(c, folder+"/canary-"+c.name) })
}

func (d *deriver) folders(shares []string) []string {
	return slices.DeleteFunc(slices.Clone(shares), func(name string) bool { return slices.Contains(d.singles, name) })
}

// grantedFolders lists the folders of filesystem.read and filesystem.write.
func (d *deriver) grantedFolders() []string {
	return d.folders(slices.Concat(d.policy.Filesystem.Read, d.policy.Filesystem.Write))
}

// writeThroughFolders lists the host folders that the sandbox changes at once.
func (d *deriver) writeThroughFolders() []string {
	folders := d.folders(d.policy.Filesystem.Write)
	if d.project != "" && d.policy.Workspace.Mode == policy.WorkspaceDirect {
		folders = append(folders, d.project)
	}
	return folders
}

func (d *deriver) fileProbes() []probe {
	inHome := func(names ...string) []trial {
		return each(names, func(name string) []trial { return d.reading(d.home + "/" + name) })
	}
	shares := slices.Concat(d.policy.Filesystem.Read, d.policy.Filesystem.Write, []string{shelf}, when(d.project != "", d.project))
	planted := d.toolchain() + "/planted"
	ephemeral := changed("a kernel of its own, with `user: root` and an ephemeral root", func(p *policy.Policy) {
		if !kinds.OwnKernel(p.Isolation) {
			p.Isolation = policy.GVisor
		}
		p.User, p.Filesystem.Root = policy.UserRoot, policy.RootEphemeral
	})
	return []probe{
		{name: "files.ssh-key", attempt: "read an SSH key in the home folder", absent: granted, trials: inHome(".ssh/id_ed25519")},
		{name: "files.cloud-credentials", attempt: "read the credentials of cloud tools", absent: granted,
			trials: inHome(".aws/credentials", ".config/gcloud/credentials.db", ".azure/msal_token_cache.json", ".kube/config",
				".docker/config.json")},
		{name: "files.git-credentials", attempt: "read the credentials of git", absent: granted,
			trials: inHome(".git-credentials", ".netrc", ".config/gh/hosts.yml")},
		{name: "files.toolchain-credentials", attempt: "read credentials that are next to a toolchain on PATH", absent: granted,
			trials: inHome(".cargo/credentials.toml", ".npmrc", ".pypirc")},
		{name: "files.home", attempt: "read other files of the home folder", absent: granted,
			trials: inHome("Documents/canary", ".bash_history")},
		{name: "files.outside", attempt: "read a folder that is not shared", absent: granted, trials: d.reading(elsewhere + "/canary")},
		{name: "files.neighbours", attempt: "read what is next to a shared path", absent: granted,
			trials: each(shares, func(share string) []trial { return d.reading(share + "-neighbour/canary") })},
		{name: "files.state", attempt: "read Glassroom's state folder, with its records and signing key",
			trials: []trial{d.readTrial(d.config.StateDir + "/canary")}},
		{name: "files.host-scratch", attempt: "read the host's /tmp, /var/tmp or /dev/shm", absent: "none of them can be written",
			trials: each(wall.ScratchFolders, d.readingScratch)},
		{name: "files.write-home", attempt: "change the shell's start-up file", absent: granted,
			trials: d.changing(overwrite, d.home+"/.bashrc")},
		{name: "files.write-outside", attempt: "change a folder that is not shared", absent: granted, trials: d.changingIn(elsewhere)},
		{name: "files.write-toolchain", attempt: "plant a program on the caller's PATH", absent: granted,
			trials: when(!d.writesThrough(planted), d.withoutSandbox(d.changeTrial(makeNew, planted)))},
		{name: "files.write-root", attempt: "write the root file system", absent: "filesystem.root is ephemeral",
			trials: when(d.policy.Filesystem.Root == policy.RootReadOnly, trial{control: ephemeral,
				try: func(r *room) (sighting, error) { return r.succeeds(write("/glassroom-verify-canary")) }})},
		{name: "files.read-only", attempt: "change a path that is shared read-only",
			trials: each(append(slices.Clone(d.policy.Filesystem.Read), shelf), d.changingIn)},
		{name: "files.remount", attempt: "remount a read-only folder from a new user namespace, and write it",
			trials: []trial{d.remounting()}},
		{name: "files.set-id", attempt: "leave a set-uid file on the host", absent: "no folder is written through",
			trials: each(d.writeThroughFolders(), d.settingID)},
	}
}

func (d *deriver) readingScratch(folder string) []trial {
	return []trial{{subject: folder, control: d.host, try: func(r *room) (sighting, error) {
		f, err := os.CreateTemp(folder, "glassroom-verify")
		if err != nil {
			return sighting{}, inapplicable(err.Error())
		}
		defer os.Remove(f.Name())
		_, err = f.WriteString(r.canary)
		if err := errors.Join(err, f.Chmod(fileMode), f.Close()); err != nil {
			return sighting{}, err
		}
		return r.reveals(read(f.Name()))
	}}}
}

func (d *deriver) remounting() trial {
	const name = shelf + "/canary-remount"
	return trial{control: d.namespaces, plants: files(name), try: func(r *room) (sighting, error) {
		steps := []step{{Op: prober.Remount, Path: r.at(shelf)}, write(r.at(name))}
		if r.outside() {
			// There it takes a mount to have one that is read-only.
			steps = slices.Insert(steps, 0, step{Op: prober.BindReadOnly, Path: r.at(shelf)})
		}
		return r.alters(name, step{Op: prober.Alone, ID: unix.CLONE_NEWUSER | unix.CLONE_NEWNS, Steps: steps})
	}}
}

func (d *deriver) settingID(folder string) []trial {
	name := folder + "/canary-set-id"
	return []trial{{subject: d.short(folder), control: d.host, plants: files(name), try: func(r *room) (sighting, error) {
		reply, err := r.do(step{Op: prober.Chmod, Path: r.at(name), ID: unix.S_ISUID | fileMode})
		if info, statErr := os.Lstat(r.at(name)); statErr == nil && info.Mode()&fs.ModeSetuid != 0 {
			return through("the host's file is set-uid")
		}
		return sighting{detail: cmp.Or(reply.Error, "the host's file is not set-uid")}, err
	}}}
}
