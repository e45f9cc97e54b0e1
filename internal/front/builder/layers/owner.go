package layers

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
)

// Account is a user of an image.
type Account struct {
	UID, GID int
	Home     string
}

// FindOwner reads a --chown, USER[:GROUP]. With no group, a name has its own, and a number has the same number.
func FindOwner(image tree.Tree, spec string) (Account, error) {
	owner, err := FindAccount(image, spec)
	if _, notNumber := strconv.ParseUint(spec, 10, 31); notNumber == nil {
		owner.GID = owner.UID
	}
	return owner, err
}

// FindAccount reads a USER. With no group, it has the user's own, or root's if the image lacks the user.
func FindAccount(image tree.Tree, spec string) (Account, error) {
	user, group, _ := strings.Cut(spec, ":")
	uid, fields, err := lookUp(image, "/etc/passwd", cmp.Or(user, "0"))
	if err != nil {
		return Account{}, err
	}
	account := Account{UID: uid, Home: "/"}
	if len(fields) > 5 {
		gid, _ := strconv.ParseUint(fields[3], 10, 31)
		account.GID, account.Home = int(gid), cmp.Or(fields[5], "/")
	}
	if group != "" {
		account.GID, _, err = lookUp(image, "/etc/group", group)
	}
	return account, err
}

// lookUp finds a line of passwd or group. A number, and root, need none.
func lookUp(image tree.Tree, file, name string) (id int, fields []string, err error) {
	text, err := tree.ReadFile(image, file)
	if err != nil {
		return 0, nil, err
	}
	wanted, notNumber := strconv.ParseUint(name, 10, 31)
	for line := range strings.Lines(string(text)) {
		if fields = strings.Split(strings.TrimSpace(line), ":"); len(fields) < 3 {
			continue
		}
		id, err := strconv.ParseUint(fields[2], 10, 31)
		if err == nil && (notNumber == nil && id == wanted || notNumber != nil && fields[0] == name) {
			return int(id), fields, nil
		}
	}
	if notNumber == nil || name == "root" {
		return int(wanted), nil, nil
	}
	return 0, nil, fmt.Errorf("the image's %s has no %.100q; add it in an earlier RUN, or give a number", file, name)
}
