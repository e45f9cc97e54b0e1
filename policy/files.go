package policy

import (
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// File decides on reading or writing an absolute path, as far as the policy
// shares it from the host; the deepest shared folder decides. A path that it
// does not share is denied by DefaultRule, though the image, the scratch
// folders and the home exist besides.
//
// A file with the name of a credential is denied. It goes by names alone, so it cannot know
// that a sandbox gets such a file as git has committed it, and none that contains a key.
func (r *Rules) File(name string, isDir, write bool) Decision {
	name = path.Clean(name)
	d, depth := deny(DefaultRule, "not shared with the sandbox"), -1
	share := func(folder, rule string, writable bool) {
		if !subpath.Within(name, folder) || len(folder) < depth {
			return
		}
		d, depth = allow(rule), len(folder)
		if write && !writable {
			d = deny(rule, "read-only")
		}
	}
	isCredential := !isDir && hide.ByName(name) == hide.Secret && !r.hider.ShowsName(name)
	if w := r.policy.Workspace; w.Path != "" && w.Mode != WorkspaceNone {
		if rel, ok := subpath.Rel(name, w.Path); ok {
			if rule, hidden := r.hider.By(rel, isDir); hidden {
				return deny(rule, "hidden by workspace.hide")
			}
			isCredential = r.hider.Class(rel, isDir) == hide.Secret
		}
		share(w.Path, "workspace.mode", w.Mode != WorkspaceReadOnly)
	}
	for i, folder := range r.policy.Filesystem.Read {
		share(folder, indexed("filesystem.read", i), false)
	}
	for i, folder := range r.policy.Filesystem.Write {
		share(folder, indexed("filesystem.write", i), true)
	}
	if isCredential && depth >= 0 && depth < len(name) {
		return deny(hide.CredentialsRule, hide.CredentialsReason)
	}
	return d
}
