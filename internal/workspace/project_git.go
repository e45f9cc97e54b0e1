package workspace

import (
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// projectGit says what the project's repositories make of a path. It goes by the
// project's rules, not the sandbox's, which could otherwise hide what it wants unseen.
type projectGit struct {
	project *tree.Tree
	repos   map[string]*workTree // by each folder in them
	rules   map[string]gitfile.Rules
	opened  openFiles
}

// workTree is the top folder of a repository's files.
type workTree struct {
	dir, own, common string
	index            gitfile.Index
	indexRead        bool
	// graph has the tree of the commit that the run began on, once that has been asked for.
	graph     *gitfile.Graph
	startTree string
}

func newProjectGit(project *tree.Tree) *projectGit {
	return &projectGit{project: project, repos: map[string]*workTree{}, rules: map[string]gitfile.Rules{}}
}

// around returns the innermost work tree that contains a folder. In a project with no repository, its git folders are empty.
func (g *projectGit) around(dir string) *workTree {
	t := g.repos[dir]
	switch {
	case t != nil:
	case dir == "" || g.project.Kind(dir+"/.git") != tree.None:
		t = &workTree{dir: dir}
		t.own, t.common = gitDirsOf(subpath.Join(g.project.Path, dir))
	default:
		t = g.around(subpath.Parent(dir))
	}
	g.repos[dir] = t
	return t
}

// inRepository reports whether git could track a path.
func (g *projectGit) inRepository(path string) bool { return g.around(subpath.Parent(path)).own != "" }

// tracked reports whether git tracks anything at or below a path.
func (g *projectGit) tracked(path string) bool {
	t := g.around(subpath.Parent(path))
	if !t.indexRead && t.own != "" {
		t.indexRead = true
		t.index, _ = gitfile.ParseIndex(readIn(t.own, "index", gitfile.MaxIndex), settingsAt(t.common+"/config").Hash())
	}
	rel, _ := subpath.Rel(path, t.dir)
	return t.index.Has(rel)
}

// trackedAt reports whether a path was in the last commit from before a time, in Unix seconds.
func (g *projectGit) trackedAt(path string, when int64) bool {
	t := g.around(subpath.Parent(path))
	if t.own == "" {
		return false
	}
	if t.graph == nil {
		config := settingsAt(t.common + "/config")
		t.graph = gitfile.NewGraph(config.Hash(), g.opened.store(t.common, config.Hash()))
		commit, err := t.graph.Commit(t.head(config))
		for err == nil && commit.Time >= when && len(commit.Parents) > 0 {
			commit, err = t.graph.Commit(commit.Parents[0])
		}
		if err == nil {
			t.startTree = commit.Tree
		}
	}
	rel, _ := subpath.Rel(path, t.dir)
	item, _ := t.graph.Leaf(t.startTree, rel) // what cannot be read was not tracked
	return item.ID != ""
}

// head returns the commit that is checked out, if that can be read.
func (t *workTree) head(config gitfile.Config) string {
	dir := tree.Try(t.common)
	defer dir.Close()
	refs, err := gitfile.OpenRefs(treeFolder{tree: dir}, config)
	if err != nil {
		return ""
	}
	member, _ := subpath.Rel(t.own, t.common)
	return positionIn(refs.Value, member).commit
}

// rule returns what the files of one name, and the repository's own file of that kind, say of a path.
func (g *projectGit) rule(path, name, own string, parse func([]byte) gitfile.Rules) string {
	t := g.around(subpath.Parent(path))
	for dir := path; dir != t.dir; {
		dir = subpath.Parent(dir)
		file := subpath.Join(dir, name)
		rules, read := g.rules[file]
		if !read {
			data, _ := g.project.Read(file, maxSmallFile)
			if rules = parse(data); dir == t.dir {
				rules = slices.Concat(parse(readIn(t.common, own, maxSmallFile)), rules)
			}
			g.rules[file] = rules
		}
		rel, _ := subpath.Rel(path, dir)
		if value, decided := rules.Of(rel); decided {
			return value
		}
	}
	return ""
}

func (g *projectGit) ignored(dir string) bool {
	return g.rule(dir, ".gitignore", "info/exclude", gitfile.ParseIgnore) == gitfile.Ignored
}

func (g *projectGit) mergeDriver(path string) string {
	return g.rule(path, ".gitattributes", "info/attributes", gitfile.ParseMergeDrivers)
}

// readIn reads a file of a folder that may not exist.
func readIn(dir, path string, limit int64) []byte {
	t := tree.Try(dir)
	defer t.Close()
	data, _ := t.Read(path, limit)
	return data
}
