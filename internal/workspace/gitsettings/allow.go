package gitsettings

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// kind is what a setting's value is.
type kind int

const (
	denied  kind = iota
	plain        // a word, a number, a format or a pattern
	person       // a name or an email address
	command      // a shell command
	editor       // a shell command that may need a display
	pager        // a shell command, or a boolean
	alias        // arguments of git, or a shell command after "!"
)

// allowed lists the keys that are carried, by section. "section.*" is for the
// keys under any subsection, and the name "*" is every key. Whatever is not
// here stays out. Keys that name a file are in files.go and hooks.go.
var allowed = []struct {
	kind           kind
	section, names string
}{
	{person, "user", "name email"},
	{person, "author", "name email"},
	{person, "committer", "name email"},

	{alias, "alias", "*"},
	{alias, "alias.*", "command"},
	{command, "filter.*", "clean smudge process"},
	{command, "merge.*", "driver"},
	{command, "diff.*", "command textconv"},
	{command, "diff", "external"},
	{command, "interactive", "difffilter"},
	{command, "trailer.*", "cmd command"},
	{editor, "core", "editor"},
	{editor, "sequence", "editor"},
	{pager, "core", "pager"},
	{pager, "pager", "*"},

	{plain, "add", "ignoreerrors"},
	{plain, "advice", "*"},
	{plain, "am", "keepcr messageid threeway"},
	{plain, "apply", "ignorewhitespace whitespace"},
	{plain, "blame", "blankboundary coloring date markignoredlines markunblamablelines showemail showroot"},
	{plain, "branch", "autosetupmerge autosetuprebase sort"},
	{plain, "checkout", "defaultremote guess"},
	{plain, "clean", "requireforce"},
	{plain, "clone", "defaultremotename"},
	{plain, "color", "*"},
	{plain, "color.*", "*"},
	{plain, "column", "branch clean status tag ui"},
	{plain, "commit", "cleanup status verbose"},
	{plain, "core", "abbrev autocrlf bigfilethreshold checkroundtripencoding commentchar commentstring eol filemode " +
		"ignorecase precomposeunicode quotepath safecrlf symlinks whitespace"},
	{plain, "diff", "algorithm colormoved colormovedws context dirstat ignoresubmodules indentheuristic interhunkcontext " +
		"mnemonicprefix noprefix relative renamelimit renames submodule suppressblankempty wordregex wserrorhighlight"},
	{plain, "diff.*", "algorithm binary funcname wordregex xfuncname"},
	{plain, "fetch", "all prune prunetags recursesubmodules"},
	{plain, "filter.*", "required"},
	{plain, "format", "coverletter numbered pretty signoff subjectprefix"},
	{plain, "gc", "auto"},
	{plain, "grep", "column extendedregexp fullname linenumber patterntype"},
	{plain, "i18n", "commitencoding logoutputencoding"},
	{plain, "init", "defaultbranch defaultobjectformat"},
	{plain, "lfs", "allowincompletepush concurrenttransfers fetchexclude fetchinclude locksverify setlockablereadonly skipdownloaderrors"},
	{plain, "log", "abbrevcommit date decorate excludedecoration follow graphcolors mailmap showroot"},
	{plain, "merge", "autostash branchdesc conflictstyle defaulttoupstream directoryrenames ff log renamelimit renames " +
		"renormalize stat suppressdest verbosity"},
	{plain, "merge.*", "name recursive"},
	{plain, "notes", "displayref mergestrategy rewritemode rewriteref"},
	{plain, "notes.*", "amend rebase"},
	{plain, "pretty", "*"},
	{plain, "pull", "autostash ff octopus rebase twohead"},
	{plain, "push", "autosetupremote default followtags recursesubmodules useforceifincludes"},
	{plain, "rebase", "abbreviatecommands autosquash autostash backend forkpoint instructionformat missingcommitscheck " +
		"rebasemerges reschedulefailedexec stat updaterefs"},
	{plain, "rerere", "autoupdate enabled"},
	{plain, "revert", "reference"},
	{plain, "stash", "index showincludeuntracked showpatch showstat"},
	{plain, "status", "aheadbehind branch relativepaths renames short showstash showuntrackedfiles submodulesummary"},
	{plain, "submodule", "recurse"},
	{plain, "tag", "sort"},
	{plain, "trailer", "ifexists ifmissing separators where"},
	{plain, "trailer.*", "ifexists ifmissing key where"},
	{plain, "user", "useconfigonly"},
	{plain, "versionsort", "suffix"},
}

func kindOf(s gitfile.Setting) kind {
	section := s.Section
	if s.Subsection != "" {
		section += ".*"
	}
	for _, entry := range allowed {
		if entry.section == section && (entry.names == "*" || slices.Contains(strings.Fields(entry.names), s.Name)) {
			return entry.kind
		}
	}
	return denied
}

// commandOf returns the shell command in a value, or "".
func commandOf(kind kind, value string) string {
	_, isBool := gitfile.ParseBool(value)
	switch {
	case kind == command, kind == editor, kind == pager && !isBool:
		return value
	case kind == alias && strings.HasPrefix(value, "!"):
		return value[1:]
	}
	return ""
}

func isTrue(value string) bool {
	yes, _ := gitfile.ParseBool(value)
	return yes
}
