package observe

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var fileKinds = map[wall.Action]audit.Kind{
	wall.Read: audit.FileRead, wall.Look: audit.FileRead, wall.Write: audit.FileWrite,
	wall.Delete: audit.FileDelete, wall.Rename: audit.FileRename,
}

// file judges a file's observation, and reports whether it belongs in the record.
func (j *Judge) file(e *audit.Event, o *wall.Observation) bool {
	e.Kind, e.To, e.Unconfirmed = fileKinds[o.Action], o.To, o.Unconfirmed
	if o.Action == wall.Read {
		j.noteSearch(o.Path)
	}
	if o.Known && o.Errno == 0 {
		return true
	}
	changes := e.Kind != audit.FileRead
	rule, reason := j.forbidden(o, o.Path, changes)
	// What is renamed may be the sandbox's own file, which only has the name of a credential.
	if o.Action == wall.Rename && (rule == "" || rule == hide.CredentialsRule) {
		if toRule, toReason := j.forbidden(o, o.To, true); toRule != "" {
			rule, reason = toRule, toReason
		}
	}
	if rule != "" {
		block(e, rule, reason)
	}
	if o.Action == wall.Look {
		e.Op = "stat"
		return rule != "" || j.isCredential(o.Path)
	}
	return true
}

// forbidden returns the rule behind a failure, or behind an attempt that is
// bound to fail. It returns none for a file that is merely missing.
func (j *Judge) forbidden(o *wall.Observation, name string, changes bool) (rule, reason string) {
	if !path.IsAbs(name) {
		return "", ""
	}
	share := j.shareOf(name)
	if share != nil && !share.Private {
		return j.forbiddenInShare(o, share, name, changes)
	}
	if o.Errno == unix.ENOENT {
		return j.withheld(o, name, changes)
	}
	refused := o.Errno == unix.EROFS || o.Errno == unix.EACCES || !o.Known && o.Errno == 0
	if changes && refused && share == nil && j.isReadOnly(name) && !isCompileCache(name) && !isFontCache(name) && !j.isWriteTest(o, name) {
		return "filesystem.root", "read-only"
	}
	return "", ""
}

func (j *Judge) forbiddenInShare(o *wall.Observation, share *wall.Share, name string, changes bool) (rule, reason string) {
	relative := strings.TrimPrefix(name[len(share.Target):], "/")
	covers := func(listed string) bool { return subpath.Within(relative, listed) }
	source := path.Join(share.Source, relative)
	hostLacks := func() bool { return findOnHost(source) == absent }
	switch {
	case o.Known && o.Errno == unix.ENOENT:
		// A kernel that has listed the folder answers for a hidden name by itself.
		if d := j.Rules.File(name, false, false); !d.Allowed() && !hostLacks() {
			return d.Rule, d.Reason
		}
		return "", ""
	case o.Known && !slices.Contains([]unix.Errno{unix.EACCES, unix.EPERM, unix.EROFS}, o.Errno):
		return "", ""
	case !o.Known && o.Errno != 0 && o.Errno != unix.ENOENT:
		return "", ""
	case changes && share.Guard != nil && (slices.ContainsFunc(share.Protected, covers) || o.Known && share.Guard.Refuses(relative)):
		return "workspace.mode", "would run on the host later"
	case !o.Known && !slices.ContainsFunc(share.Masked, covers) && (!changes || share.Mode != wall.ReadOnly):
		return "", "" // a hidden name that the sandbox made itself is its own
	case changes && isCompileCache(name), !changes && slices.Contains(share.Masked, relative) && j.isWalk(o, source):
		return "", ""
	}
	decision := j.Rules.File(name, false, changes)
	// A wall also hides files that no pattern of the policy names.
	hidden := o.Refused || slices.ContainsFunc(share.Masked, covers)
	switch {
	case decision.Allowed() && !hidden, !changes && hostLacks():
		return "", ""
	case !decision.Allowed():
		return decision.Rule, decision.Reason
	}
	return hide.CredentialsRule, hide.CredentialsReason
}

// shareOf returns the share that contains a path, unless something is mounted over it there.
func (j *Judge) shareOf(name string) *wall.Share {
	var deepest *wall.Share
	for i, share := range j.Spec.Shares {
		if subpath.Within(name, share.Target) && (deepest == nil || len(share.Target) > len(deepest.Target)) {
			deepest = &j.Spec.Shares[i]
		}
	}
	if deepest != nil && len(j.bindOf(name)) > len(deepest.Target) {
		return nil
	}
	return deepest
}

func (j *Judge) bindOf(name string) string {
	for _, bind := range j.Spec.Root.Binds {
		if subpath.Within(name, bind.Target) {
			return bind.Target
		}
	}
	return ""
}

func (j *Judge) isReadOnly(name string) bool {
	if j.Spec.Ephemeral || j.Spec.ScratchHome && j.bindOf(name) == "" && subpath.Within(name, j.Spec.Root.Home) {
		return false
	}
	return j.bindOf(name) != "" || !subpath.Within(name, j.Spec.Writable()...) && !subpath.Within(name, "/dev", "/proc")
}

// withheld distinguishes a file that is missing because the sandbox was not given it from
// one that the host lacks too, or that programs look for as a matter of course.
func (j *Judge) withheld(o *wall.Observation, name string, changes bool) (rule, reason string) {
	if !j.isCredential(name) {
		if !j.isRoutine(o, name) && j.existsOnHost(name) {
			return policy.DefaultRule, "not shared"
		}
		return "", ""
	}
	if j.isOwnFile(o, name) || j.isImagesOwn(name) {
		return "", ""
	}
	if changes && j.isCredential(path.Dir(name)) {
		name = path.Dir(name) // on the host, it could have been made there
	}
	if findOnHost(name) == absent {
		return "", ""
	}
	return policy.DefaultRule, credentialReason
}
