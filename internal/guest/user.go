package guest

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxAccounts bounds what is read of /etc/passwd and /etc/group.
const maxAccounts = 8 << 20

// account is who a command runs as.
type account struct {
	syscall.Credential
	home string
}

// lookUpUser reads the sandbox's accounts as they are now, since an earlier command may have added one.
func lookUpUser(spec string) (account, error) {
	return findUser(spec, readAccounts("/etc/passwd"), readAccounts("/etc/group"))
}

// readAccounts returns what it can: a number needs no file, and a missing name is reported.
func readAccounts(name string) string {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(f, maxAccounts))
	return string(text)
}

// findUser reads USER[:GROUP] as Docker does. A number that has no account is in group 0, with the home /.
// A group that is given replaces all of the user's own.
func findUser(spec, passwd, groups string) (account, error) {
	user, group, _ := strings.Cut(spec, ":")
	if user == "" {
		user = "0"
	}
	who := account{home: "/"}
	row, uid, found := findRow(passwd, user)
	if !found {
		return who, fmt.Errorf("the sandbox has no user %.100q in /etc/passwd", user)
	}
	who.Uid = uid
	if len(row) > 3 {
		who.Gid, _ = parseID(row[3])
	}
	if len(row) > 5 && row[5] != "" {
		who.home = row[5]
	}
	if group != "" {
		if _, who.Gid, found = findRow(groups, group); !found {
			return who, fmt.Errorf("the sandbox has no group %.100q in /etc/group", group)
		}
	}
	who.Groups = []uint32{who.Gid}
	if group != "" || row == nil {
		return who, nil
	}
	for line := range strings.Lines(groups) {
		fields, id, ok := parseRow(line)
		if ok && len(fields) > 3 && slices.Contains(strings.Split(fields[3], ","), row[0]) && !slices.Contains(who.Groups, id) {
			who.Groups = append(who.Groups, id)
		}
	}
	return who, nil
}

// findRow looks up a name or a number. A number is found even if it has no row.
func findRow(table, wanted string) (row []string, id uint32, found bool) {
	number, isNumber := parseID(wanted)
	if !isNumber && wanted == "root" && table == "" {
		return nil, 0, true
	}
	for line := range strings.Lines(table) {
		if row, id, ok := parseRow(line); ok && (isNumber && id == number || !isNumber && row[0] == wanted) {
			return row, id, true
		}
	}
	return nil, number, isNumber
}

func parseRow(line string) (fields []string, id uint32, ok bool) {
	fields = strings.Split(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")), ":")
	if len(fields) < 3 || strings.HasPrefix(fields[0], "#") {
		return nil, 0, false
	}
	id, ok = parseID(fields[2])
	return fields, id, ok
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return uint32(id), true
}
