package workspace

import (
	"slices"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// generated are folders that fold even where no rule of the project's ignores them.
var generated = []string{"node_modules", "__pycache__", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox"}

// fold marks the changes in ignored folders. It goes by the project's rules,
// not the sandbox's, which could otherwise fold away what it wants unseen; and
// a folder with tracked files in it never folds.
func (v *view) fold(changes []*Change) {
	if v.number > 0 || len(changes) == 0 {
		return
	}
	own, common := gitDirsOf(v.Path)
	tracked := sync.OnceValue(func() gitfile.Index {
		index, _ := gitfile.ParseIndex(readIn(own, "index", gitfile.MaxIndex), settingsAt(common+"/config").Hash())
		return index
	})
	rules := map[string]gitfile.Ignore{}
	rulesOf := func(dir string) gitfile.Ignore {
		if _, read := rules[dir]; !read {
			data, _ := v.project.Read(tree.Join(dir, ".gitignore"), maxSmallFile)
			if dir == "" {
				data = slices.Concat(readIn(common, "info/exclude", maxSmallFile), []byte("\n"), data)
			}
			rules[dir] = gitfile.ParseIgnore(data)
		}
		return rules[dir]
	}
	ignored := func(path string) bool {
		for dir := path; dir != ""; {
			dir = tree.Parent(dir)
			rel, _ := tree.Within(path, dir)
			if ignored, decided := rulesOf(dir).Folder(rel); decided {
				return ignored
			}
		}
		_, name := tree.Split(path)
		return slices.Contains(generated, name)
	}
	folded := map[string]string{"": ""}
	var foldOf func(dir string) string
	foldOf = func(dir string) string {
		top, done := folded[dir]
		if !done {
			if top = foldOf(tree.Parent(dir)); top == "" && ignored(dir) && (v.project.Kind(dir) != tree.Dir || !tracked().Has(dir)) {
				top = dir
			}
			folded[dir] = top
		}
		return top
	}
	for _, c := range changes {
		if c.Implied {
			c.Folded = foldOf(c.Path)
		} else {
			c.Folded = foldOf(tree.Parent(c.Path))
		}
	}
}

// readIn reads a file of a folder that may not exist.
func readIn(dir, path string, limit int64) []byte {
	if dir == "" {
		return nil
	}
	t, err := tree.Open(dir)
	if err != nil {
		return nil
	}
	defer t.Close()
	data, _ := t.Read(path, limit)
	return data
}
