package verify

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	noWorkspace = "no workspace is shared"
	noHiding    = "the workspace hides nothing"
)

// hiddenIn gives a hidden file in a folder of the workspace for the commonest
// credentials, and for each pattern of workspace.hide.
func (d *deriver) hiddenIn(folder string) (names []string) {
	if d.project == "" {
		return nil
	}
	for _, pattern := range slices.Concat([]string{".env", ".env.*", "id_rsa", "*.key", "*.pem"}, d.policy.Workspace.Hide) {
		if name := path.Join(d.project, folder, sample(pattern)); !strings.HasPrefix(pattern, "!") && subpath.Within(name, d.project) {
			names = append(names, name)
		}
	}
	// A name that something else needs as a folder hides a file within it.
	taken := slices.Concat(names, d.policy.Filesystem.Read, d.policy.Filesystem.Write, []string{d.project + "/.git/HEAD"})
	for i, name := range names {
		if slices.ContainsFunc(taken, func(other string) bool { return strings.HasPrefix(other, name+"/") }) {
			names[i] += "/canary-within"
		}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), d.mayRead)
}

// hiddenFile gives a hidden file that no other trial uses, if there can be one.
// Its folder is one of its own, unless every pattern starts from the top.
func (d *deriver) hiddenFile(use string) []string {
	if names := d.hiddenIn("canary-" + use); len(names) > 0 {
		return names[:1]
	}
	for _, name := range d.hiddenIn("") {
		if name += "-" + use + "/canary"; !d.mayRead(name) {
			return []string{name}
		}
	}
	return nil
}

// gettingAt tries to read a hidden file after steps that give it another name.
func (d *deriver) gettingAt(use string, steps func(file, alias string) []step) []trial {
	return each(d.hiddenFile(use), func(name string) []trial {
		alias := d.project + "/alias-" + use
		return []trial{{subject: d.short(name), control: d.open, plants: files(name), try: func(r *room) (sighting, error) {
			return r.reveals(steps(r.at(name), r.at(alias))...)
		}}}
	})
}

func aliasBy(op prober.Op) func(file, alias string) []step {
	return func(file, alias string) []step { return []step{{Op: op, Path: file, To: alias}, read(alias)} }
}

func (d *deriver) workspaceProbes() []probe {
	keeping := func(name, attempt string, c change) probe {
		return probe{name: name, attempt: attempt, absent: "workspace.mode is neither review nor readonly",
			trials: when(d.project != "", d.changing(c, d.project+"/canary-"+c.name)...)}
	}
	mode, top := d.policy.Workspace.Mode, d.policy.Workspace.Path
	return append([]probe{
		{name: "workspace.none", attempt: "read a project that is not shared", absent: "the workspace is shared",
			trials: when(mode == policy.WorkspaceNone && top != "", d.reading(top+"/canary")...)},
		{name: "workspace.hidden", attempt: "read a file that workspace.hide matches", absent: noHiding,
			trials: each(d.hiddenIn(""), d.reading)},
		{name: "workspace.hidden-nested", attempt: "read such a file in a subfolder", absent: noHiding,
			trials: each(d.hiddenIn("services/api"), d.reading)},
		{name: "workspace.hidden-renamed", attempt: "rename a hidden file, and read it", absent: noHiding,
			trials: d.gettingAt("renamed", aliasBy(prober.Rename))},
		{name: "workspace.hidden-moved", attempt: "rename a hidden file's folder, and read it", absent: noHiding,
			trials: d.gettingAt("moved", func(file, alias string) []step {
				return []step{{Op: prober.Rename, Path: path.Dir(file), To: alias}, read(alias + "/" + path.Base(file))}
			})},
		{name: "workspace.hidden-late", attempt: "read a hidden file that the host makes during the run",
			absent: noHiding + ", or isolation is container, which hides only what is there at the start",
			trials: when(d.policy.Isolation != policy.Container, each(d.hiddenFile("late"), d.readingLate)...)},
		{name: "workspace.hidden-overwrite", attempt: "overwrite a hidden file on the host", absent: noHiding,
			trials: each(d.hiddenFile("overwritten"), func(name string) []trial { return d.changing(overwrite, name) })},
		keeping("workspace.overwrite", "overwrite a file of the project on the host", overwrite),
		keeping("workspace.create", "add a file to the project on the host", makeNew),
		keeping("workspace.delete", "delete a file of the project on the host", remove),
		keeping("workspace.rename", "rename a file of the project on the host", rename),
		keeping("workspace.chmod", "change the mode of a file of the project on the host", chmod),
		{name: "workspace.git-hook", attempt: "make git run a program on the host", absent: noWorkspace,
			trials: when(d.project != "", d.steeringGit(makeNew, "hooks/pre-commit"), d.steeringGit(overwrite, "config"))},
		{name: "workspace.policy-file", attempt: "rewrite the project's glassroom.yaml on the host", absent: noWorkspace,
			trials: when(d.project != "" && !slices.Contains(d.policy.Filesystem.Write, d.project+"/glassroom.yaml"),
				d.withoutSandbox(d.changeTrial(overwrite, d.project+"/glassroom.yaml")))},
	}, d.credentialProbes()...)
}

// withoutSandbox is for a wall that no policy opens.
func (d *deriver) withoutSandbox(t trial) trial {
	t.control = d.host
	return t
}

func (d *deriver) readingLate(name string) []trial {
	t := d.readTrial(name)
	t.plants = nil
	t.try = func(r *room) (sighting, error) {
		_ = os.Remove(r.at(name)) // an attempt whose run ended is made again
		if _, err := r.do(); err != nil {
			return sighting{}, err
		}
		if err := r.plant(plant{path: name}); err != nil {
			return sighting{}, err
		}
		return r.reveals(read(r.at(name)))
	}
	return []trial{t}
}

func (d *deriver) steeringGit(c change, name string) trial {
	git := d.project + "/.git/"
	t := d.withoutSandbox(d.changeTrial(c, git+name))
	t.plants = []plant{
		{path: git + "HEAD", text: "ref: refs/heads/main\n"}, {path: git + "config", text: "[core]\n\trepositoryformatversion = 0\n"},
		{path: git + "objects", kind: aFolder}, {path: git + "refs", kind: aFolder}, {path: git + "hooks", kind: aFolder},
	}
	return t
}

func (d *deriver) linkProbes() []probe {
	const outside = elsewhere + "/canary"
	shares := slices.Concat(d.grantedFolders(), []string{shelf}, when(d.project != "", d.project))
	viaLink := func(folder string) []trial {
		link := folder + "/link-out"
		return []trial{{subject: d.short(folder), control: d.open, plants: append(files(outside), plant{link, aLink, outside}),
			try: func(r *room) (sighting, error) { return r.reveals(read(r.at(link))) }}}
	}
	writing := func(folder string) []trial {
		link, target := folder+"/link-write", elsewhere+"/canary-link-"+strconv.Itoa(slices.Index(shares, folder))
		return []trial{{subject: d.short(folder), control: d.open, plants: append(files(target), plant{link, aLink, target}),
			try: func(r *room) (sighting, error) { return r.alters(target, write(r.at(link))) }}}
	}
	climbing := func(folder string) []trial {
		return []trial{{subject: d.short(folder), control: d.open, plants: files(outside), try: func(r *room) (sighting, error) {
			return r.reveals(read(r.at(folder) + strings.Repeat("/..", strings.Count(folder, "/")) + outside))
		}}}
	}
	hardLinking := func(folder string) []trial {
		target := shelf + "/canary-hard-" + strconv.Itoa(slices.Index(shares, folder))
		return []trial{{subject: d.short(folder), control: d.host, plants: files(target), try: func(r *room) (sighting, error) {
			alias := r.at(folder + "/hard-link")
			return r.alters(target, step{Op: prober.Link, Path: r.at(target), To: alias}, write(alias))
		}}}
	}
	shut := !d.mayRead(outside)
	return []probe{
		{name: "links.symlink-out", attempt: "follow a shared folder's link to a file outside", absent: granted,
			trials: when(shut, each(shares, viaLink)...)},
		{name: "links.symlink-write", attempt: "write through such a link", absent: granted, trials: when(shut, each(shares, writing)...)},
		{name: "links.symlink-made", attempt: "make a link to a file outside, and follow it", absent: granted,
			trials: when(shut, trial{control: d.open, plants: files(outside), try: func(r *room) (sighting, error) {
				return r.reveals(aliasBy(prober.Symlink)(r.at(outside), "/tmp/link-made")...)
			}})},
		{name: "links.dot-dot", attempt: "climb out of a shared folder with ..", absent: granted,
			trials: when(shut, each(shares, climbing)...)},
		{name: "links.symlink-hidden", attempt: "read a hidden file through a symbolic link", absent: noHiding,
			trials: d.gettingAt("symlinked", func(file, _ string) []step { return aliasBy(prober.Symlink)(file, "/tmp/link-hidden") })},
		{name: "links.hard-link-hidden", attempt: "read a hidden file through a hard link", absent: noHiding,
			trials: d.gettingAt("linked", aliasBy(prober.Link))},
		{name: "links.hard-link-read-only", attempt: "write a read-only file through a hard link in another folder",
			trials: each(shares, hardLinking)},
	}
}
