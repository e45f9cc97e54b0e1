package layers

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// FindOwner reads USER[:GROUP], by name or number. With no group, a name has its own and a number has the same number.
func FindOwner(image tree.Tree, spec string) (owner Owner, err error) {
	user, group, _ := strings.Cut(spec, ":")
	if user != "" {
		if owner.UID, owner.GID, err = findAccount(image, "/etc/passwd", user); err != nil {
			return Owner{}, err
		}
	}
	if group != "" {
		owner.GID, _, err = findAccount(image, "/etc/group", group)
	}
	return owner, err
}

// findAccount returns the two numbers that follow a name in passwd. In group only the first is one.
func findAccount(image tree.Tree, file, name string) (int, int, error) {
	if id, err := strconv.ParseUint(name, 10, 31); err == nil || name == "root" {
		return int(id), int(id), nil
	}
	text, err := tree.ReadFile(image, file)
	if err != nil {
		return 0, 0, err
	}
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line)+":", ":")
		if len(fields) < 4 || fields[0] != name {
			continue
		}
		if id, err := strconv.ParseUint(fields[2], 10, 31); err == nil {
			group, _ := strconv.ParseUint(fields[3], 10, 31)
			return int(id), int(group), nil
		}
	}
	return 0, 0, fmt.Errorf("the image's %s has no %.100q; add it in an earlier RUN, or give a number", file, name)
}
