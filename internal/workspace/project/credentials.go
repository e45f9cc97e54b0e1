package project

import (
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// CredentialsAround returns the place for credentials that a folder is, lies in or is just above.
// Files are known by the names below a project's top, so such a folder cannot be one.
func CredentialsAround(dir, home string) (place string, found bool) {
	realHome, _ := filepath.EvalSymlinks(home)
	place, found = hide.FolderAround(dir)
	for i := 0; i < len(hide.HomePlaces) && !found && filepath.IsAbs(home); i++ {
		place = filepath.Join(home, hide.HomePlaces[i])
		// A project of dotfiles may contain what a link leads to, and the project is then searched like any other.
		if real, err := filepath.EvalSymlinks(place); err == nil {
			above, _ := filepath.EvalSymlinks(filepath.Dir(place))
			found = subpath.Within(dir, real) || dir == above && dir != realHome
		}
	}
	return place, found
}
