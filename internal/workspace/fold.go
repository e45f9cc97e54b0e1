package workspace

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// bulk is what a folder contains, if a summary may stand for it.
type bulk int

const (
	notBulk bulk = iota
	packages
	output
	cache
)

var (
	// Folders of these names fold only if the project ignores them.
	packageFolders = strings.Fields(`vendor deps Pods bower_components jspm_packages site-packages __pypackages__ .pnpm-store .yarn
		.terraform .dart_tool elm-stuff .pixi`)
	outputFolders = strings.Fields(`build _build .build build-* cmake-build-* dist dist-* out target obj coverage htmlcov _site *.egg-info
		.next .nuxt .output .svelte-kit .astro .angular .docusaurus .turbo .gradle .stack-work zig-out .zig-cache storybook-static`)
	// Only with these endings is a file that was there before taken for a build's, and not the user's own.
	outputEndings = strings.Fields(`.o .obj .a .so .d .rlib .rmeta .class .jar .beam .dll .pdb .wasm .js .mjs .cjs .ts .map .css .html`)
	// A package manager changes one of these whenever it installs or removes something.
	manifests = strings.Fields(`package.json .package-lock.json .modules.yaml RECORD modules.txt installed.json`)
)

// fewOutputs is how many files a build may change or delete and still have each shown.
const fewOutputs = 20

// bulkAt says what a folder contains, if none above it is bulk. One with tracked files in it is none.
func (v *view) bulkAt(dir string) (kind bulk) {
	parent, name := subpath.Split(dir)
	either := func(file string) bool { return v.now(file).Kind == tree.File || v.project.Kind(file) == tree.File }
	named := func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok })
	}
	switch {
	case name == risk.PythonCache || risk.IsCache(dir):
		kind = cache
	case name == "node_modules" && (parent == "" || either(parent+"/package.json")), name == ".venv", name == ".tox", name == ".nox",
		either(dir+"/pyvenv.cfg") && (name == "venv" || v.git.ignored(dir)), named(packageFolders) && v.git.ignored(dir):
		kind = packages
	case named(outputFolders) && v.git.ignored(dir):
		kind = output
	}
	if kind == notBulk || v.project.Kind(dir) == tree.Dir && v.git.tracked(dir) {
		return notBulk
	}
	return kind
}

// folding is a folder of bulk, with what the changes in it add up to.
type folding struct {
	top  string
	kind bulk
	// installed says that a package manager was at work in it.
	installed bool
	// rebuilt counts the files of a build that are changed or deleted.
	rebuilt int
}

// foldingOf returns the folder of bulk that dir is, or is in, or nil.
func (v *view) foldingOf(dir string) *folding {
	f, done := v.foldings[dir]
	if done || dir == "" || v.number > 0 {
		return f
	}
	if f = v.foldingOf(subpath.Parent(dir)); f == nil {
		if kind := v.bulkAt(dir); kind != notBulk {
			f = &folding{top: dir, kind: kind}
		}
	}
	v.foldings[dir] = f
	return f
}

// fold marks the changes that the summary of their folder may stand for.
func (v *view) fold(changes []*Change) {
	for _, c := range changes {
		if f := v.foldingOf(subpath.Parent(c.Path)); f != nil && !c.Implied {
			f.installed = f.installed || slices.Contains(manifests, path.Base(c.Path))
			if c.Old.Kind != tree.None && slices.Contains(outputEndings, path.Ext(c.Path)) {
				f.rebuilt++
			}
		}
	}
	shadows := map[string]bool{}
	for _, c := range changes {
		f := v.foldingOf(subpath.Parent(c.Path))
		if c.Implied {
			f = v.foldingOf(c.Path)
		}
		c.InBulk = f != nil
		pkg := nodePackage(c.Path)
		if _, asked := shadows[pkg]; !asked {
			shadows[pkg] = pkg != "" && v.shadows(pkg)
		}
		finding := risk.Finding{}
		switch {
		case c.Deleted() || c.New.Kind == tree.Dir:
		case shadows[pkg]:
			finding.Why = "Node loads it in place of a package of that name further up"
		case f != nil:
			rel, _ := subpath.Rel(c.Path, subpath.Parent(f.top))
			finding = risk.OfGenerated(rel, c.New.Kind == tree.Link)
		}
		if c.Flag = cmp.Or(finding.Why, c.Flag); f != nil && finding.Why == "" && (c.Implied || v.isBulk(c, f, pkg)) {
			c.Folded = f.top
		}
	}
}

// isBulk reports whether a change is the work of a package manager or a build, and not done to a file of the user's.
func (v *view) isBulk(c *Change, f *folding, pkg string) bool {
	comesOrGoes := func(dir string) bool {
		folder := v.byPath[dir]
		return folder != nil && (folder.Old.Kind == tree.None || folder.Deleted())
	}
	switch {
	case f.kind == cache:
		return c.Deleted() && risk.OfCache(c.Path, false).Held
	case f.kind == output:
		return c.Old.Kind == tree.None || v.project.Kind(f.top+"/CACHEDIR.TAG") == tree.File ||
			f.rebuilt > fewOutputs && slices.Contains(outputEndings, path.Ext(c.Path))
	case pkg != "":
		return comesOrGoes(pkg) || v.byPath[pkg+"/package.json"] != nil || pkg == c.Path && f.installed
	}
	return f.installed || comesOrGoes(f.top) ||
		c.Old.Kind == tree.None && (comesOrGoes(subpath.Parent(c.Path)) || !risk.InPackage(c.Path) ||
			strings.HasSuffix(subpath.Parent(c.Path), "node_modules"))
}

// nodePackage returns the folder of the Node package that a path is, or is in.
func nodePackage(file string) string {
	const modules = "/node_modules/"
	at := strings.LastIndex("/"+file, modules)
	if at < 0 {
		return ""
	}
	at += len(modules) - 1
	names := strings.SplitN(file[at:], "/", 3)
	switch {
	case names[0][0] == '.':
		return ""
	case names[0][0] == '@' && len(names) > 1:
		return file[:at] + names[0] + "/" + names[1]
	}
	return file[:at] + names[0]
}

// shadows reports whether a package of the project's own folders comes before one
// further up, although no manifest beside it asks for it.
func (v *view) shadows(pkg string) bool {
	at := strings.LastIndex(pkg, "/node_modules/")
	if at < 0 || risk.InPackage(pkg[:at]) {
		return false
	}
	dir, name := pkg[:at], pkg[at+len("/node_modules/"):]
	if manifest, _ := v.readNow(dir+"/package.json", maxSmallFile); bytes.Contains(manifest, []byte(`"`+name+`"`)) {
		return false
	}
	for dir != "" {
		if dir = subpath.Parent(dir); v.now(subpath.Join(dir, "node_modules/"+name)).Kind != tree.None {
			return true
		}
	}
	return false
}

// flagLosses flags the deletion of a file that only the project's folder has.
func (v *view) flagLosses(changes []*Change) {
	for _, c := range changes {
		lost := c.Deleted() && c.Old.Kind == tree.File && c.Partner == nil && c.Folded == "" && !c.InGit && c.Conflict == ""
		if lost && v.git.inRepository(c.Path) && !v.git.tracked(c.Path) {
			c.Flag = "it is deleted, and git has no copy of it"
		}
	}
}
