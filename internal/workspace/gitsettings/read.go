package gitsettings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

const (
	maxConfigSize  = 1 << 20 // of all files together
	maxConfigFiles = 64      // which also ends a loop of includes
	maxEnvSettings = 256
)

// user is the settings that git on the host has outside any repository's own.
type user struct {
	Host
	home     string
	writable []string // free of links
	repo     repository

	settings []setting
	warnings []string

	filesRead, bytesRead int
}

type setting struct {
	gitfile.Setting
	// untrusted says that a sandbox may have written the setting, or chosen its file.
	untrusted bool
}

// readUser reads the settings in git's order. Running git instead would cost
// milliseconds, and follow the project's own file, which an agent may have written.
func readUser(host Host) *user {
	u := &user{Host: host, home: environ.Get(host.Env, "HOME"), repo: findRepository(host.Project)}
	for _, dir := range slices.Concat(host.Writable, []string{host.Project}) {
		if real, err := filepath.EvalSymlinks(dir); err == nil && filepath.IsAbs(real) {
			u.writable = append(u.writable, real)
		}
	}
	if !isTrue(environ.Get(u.Env, "GIT_CONFIG_NOSYSTEM")) {
		u.read(u.systemFile(), false)
	}
	if global, isSet := environ.Lookup(u.Env, "GIT_CONFIG_GLOBAL"); isSet {
		u.read(global, false)
	} else {
		u.read(u.xdgFile("config"), false)
		u.read(u.expandHome("~/.gitconfig"), false)
	}
	u.readEnvironment()
	return u
}

// systemFile is that of the first git on PATH. Conda's and Homebrew's have their own.
func (u *user) systemFile() string {
	if file, isSet := environ.Lookup(u.Env, "GIT_CONFIG_SYSTEM"); isSet {
		return file
	}
	for _, dir := range filepath.SplitList(environ.Get(u.Env, "PATH")) {
		// WSL's entries under /mnt take milliseconds each, and have no git for Linux.
		if !filepath.IsAbs(dir) || strings.HasPrefix(dir, "/mnt/c/") || !isProgram(dir+"/git") {
			continue
		}
		git, err := u.locate(dir + "/git")
		if err != nil || git.viaWritable {
			continue
		}
		for _, bin := range []string{dir, filepath.Dir(git.real)} {
			if own := filepath.Join(bin, "../etc/gitconfig"); isFile(own) {
				return own
			}
		}
		break
	}
	return "/etc/gitconfig"
}

func (u *user) xdgFile(name string) string {
	return cmp.Or(environ.Get(u.Env, "XDG_CONFIG_HOME"), u.expandHome("~/.config")) + "/git/" + name
}

func (u *user) expandHome(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok && u.home != "" {
		return strings.TrimSuffix(u.home, "/") + "/" + rest
	}
	return name
}

// read adds the settings of a file and of those that it includes. chosen says
// that a sandbox may have named the file.
func (u *user) read(file string, chosen bool) {
	at, err := u.locate(file)
	if u.filesRead++; err != nil || u.filesRead > maxConfigFiles {
		return
	}
	data, err := readRegular(at.real, maxConfigSize-u.bytesRead)
	u.bytesRead += len(data)
	var config gitfile.Config
	if err == nil {
		config, err = gitfile.ParseConfig(data)
	}
	if err != nil && !errors.Is(err, errNotRegular) && !errors.Is(err, fs.ErrPermission) {
		u.warnings = append(u.warnings, fmt.Sprintf("the git settings in %s do not apply in the sandbox: %v", file, err))
	}
	untrusted := chosen || at.viaWritable
	// A file elsewhere on the host that a sandbox may have chosen gives only a name and an email.
	onlyPerson := untrusted && !u.isWritable(at.real)
	skipped := false
	for _, s := range config {
		switch {
		case u.includes(s, file):
			u.read(u.includedFile(s, file), untrusted)
		case !onlyPerson || kindOf(s) == person || isAboutSigning(s):
			u.settings = append(u.settings, setting{s, untrusted})
		case kindOf(s) != denied:
			skipped = true
		}
	}
	if skipped {
		u.warnings = append(u.warnings,
			fmt.Sprintf("git in the sandbox takes only a name and an email from %s, as a sandbox could have chosen that file", file))
	}
}

// readEnvironment adds the settings in GIT_CONFIG_KEY_n and GIT_CONFIG_VALUE_n.
func (u *user) readEnvironment() {
	count, _ := strconv.Atoi(environ.Get(u.Env, "GIT_CONFIG_COUNT"))
	for i := range min(count, maxEnvSettings) {
		n := strconv.Itoa(i)
		s, ok := gitfile.ParseKey(environ.Get(u.Env, "GIT_CONFIG_KEY_"+n))
		s.Value = environ.Get(u.Env, "GIT_CONFIG_VALUE_"+n)
		switch {
		case !ok:
		case u.includes(s, ""):
			u.read(u.expandHome(s.Value), false)
		default:
			u.settings = append(u.settings, setting{Setting: s})
		}
	}
}

// last returns the setting of key that is in force.
func (u *user) last(key string) (_ setting, isSet bool) {
	for _, s := range slices.Backward(u.settings) {
		if s.Key() == key {
			return s, true
		}
	}
	return setting{}, false
}
