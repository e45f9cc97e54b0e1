package workspace

import (
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// dropsCache reports whether c is a compiled cache, which is no change. Nobody
// can review one, and the host would run it in place of the source that was reviewed.
func (v *view) dropsCache(c *Change) bool {
	_, name := subpath.Split(c.Path)
	removed := c.New.Kind == tree.None || c.New.Kind == tree.Whiteout
	if !risk.IsCache(c.Path) && (name != risk.PythonCache || !removed) {
		return false
	}
	// One that git tracks, on either side, is held instead.
	if v.runIndex == nil {
		data, _ := v.upper.Read(".git/index", gitfile.MaxIndex)
		index, _ := gitfile.ParseIndex(data, readConfig(v.project, ".git/config").Hash())
		v.runIndex = &index
	}
	return !v.runIndex.Has(c.Path) && (c.Old.Kind == tree.None || !v.git.tracked(c.Path))
}

// containsOnlyCaches reports whether a new folder with no changes in it is there only for caches, as Vitest makes node_modules.
func (v *view) containsOnlyCaches(c *Change, name string) bool {
	if c.Old.Kind != tree.None {
		return false
	}
	names, _ := v.upper.List(c.Path)
	return name == risk.PythonCache || name == "node_modules" && len(names) > 0
}
