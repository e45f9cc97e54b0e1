package timeline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// Filter chooses events. The zero Filter chooses all.
type Filter struct {
	Blocked bool     // only what was blocked, and breaches
	Kinds   []string // only these of KindNames
}

// KindNames lists the kinds of event and their families, such as "file".
func KindNames() (names []string) {
	for _, kind := range audit.Kinds() {
		family, _, _ := strings.Cut(string(kind), ".")
		names = append(names, string(kind), family)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Check refuses a kind that does not exist.
func (f Filter) Check() error {
	names := KindNames()
	for _, kind := range f.Kinds {
		if !slices.Contains(names, kind) {
			return fmt.Errorf("there is no kind of event %.60q; %s", kind, spelling.Hint(kind, names))
		}
	}
	return nil
}

// Wants reports whether f chooses e.
func (f Filter) Wants(e audit.Event) bool {
	family, _, _ := strings.Cut(string(e.Kind), ".")
	return (!f.Blocked || Refused(e) || e.Verdict == audit.Breach) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, string(e.Kind)) || slices.Contains(f.Kinds, family))
}

// Refused reports whether e is something that was blocked. A rejected approval is not: what was held has its own event.
func Refused(e audit.Event) bool { return e.Verdict == audit.Blocked && e.Kind != audit.Approval }

// Sample reports whether e is a sample of what the sandbox uses.
func Sample(e audit.Event) bool {
	return e.Kind == audit.Usage && (e.Target == "resources" || e.Resources != audit.Resources{})
}

// Routine reports whether e is an allowed read of the system's own files.
func Routine(e audit.Event, project string) bool {
	inProject := project != "" && subpath.Within(e.Target, project)
	return e.Kind == audit.FileRead && e.Verdict == audit.Allowed && !inProject && !strings.HasPrefix(e.Rule, "filesystem.")
}
