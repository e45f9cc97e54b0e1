package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// presetFiles is where, inside, the files of the presets that were added to a live run are. Like their
// placeholders they are good for one run, and a home may be kept, so that gets only links.
const presetFiles = "/tmp/glassroom"

// addPresets gives the sandbox what next has and before lacks, other than rules.
func (s *Sandbox) addPresets(before, next *policy.Policy, rules *policy.Rules, broker *secrets.Broker) error {
	if s.isPaused() {
		return errSuspended
	}
	if len(broker.Files()) != len(s.latestSecrets().Files()) {
		return errors.New("the preset needs a file that only a new run can have; pass it to `glassroom run --use`")
	}
	given := s.latestSecrets().Env()
	env := slices.DeleteFunc(broker.Env(), func(pair string) bool { return slices.Contains(given, pair) })
	hasSecrets := len(env) > 0
	for _, name := range slices.Sorted(maps.Keys(next.Env)) {
		if _, old := before.Env[name]; !old {
			env = append(env, name+"="+broker.Expand(next.Env[name]))
		}
	}
	env = slices.Concat(s.laterEnv(), env)
	files := []control.File{{Path: presetFiles + "/env", Data: exports(env)}}
	for _, name := range slices.Sorted(maps.Keys(next.Filesystem.Files)) {
		if _, old := before.Filesystem.Files[name]; !old {
			files = append(files, s.presetFile(strings.TrimPrefix(name, "~/"), broker.Expand(next.Filesystem.Files[name])))
		}
	}
	if hasSecrets {
		files = append(files, s.presetFile(".config/git/config", broker.Expand(gateway.GitSettings(next, rules, policy.SecretRef))))
	}
	ctx, cancel := context.WithTimeout(s.alive, time.Minute)
	defer cancel()
	if err := s.ask(ctx, &control.Request{Op: control.OpWriteFiles, Files: files}); err != nil {
		return fmt.Errorf("giving the sandbox the preset's settings: %s", plain.Line(err.Error()))
	}
	s.steering.env.Store(&env)
	return s.offerOnLocalhost(next)
}

func (s *Sandbox) presetFile(inHome, text string) control.File {
	file := control.File{Path: path.Join(presetFiles, "home", inHome), Data: []byte(text)}
	// The real home, if that is shared, is not ours to put links in.
	if at := s.shareAt(s.spec.Root.Home); at >= 0 && s.spec.Shares[at].Private {
		file.Link, s.steering.links = path.Join(s.spec.Root.Home, inHome), append(s.steering.links, inHome)
	}
	return file
}

// exports is a script that sets some variables.
func exports(env []string) (script []byte) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		script = fmt.Appendf(script, "export %s=%s\n", name, plain.ShellWord(value))
	}
	return script
}

func (s *Sandbox) laterEnv() []string {
	if env := s.steering.env.Load(); env != nil {
		return *env
	}
	return nil
}

// removePresetLinks leaves none to dangle in the next run of the home. One that stays only reads as a missing file.
func (s *Sandbox) removePresetLinks() {
	if len(s.steering.links) == 0 {
		return
	}
	home, err := os.OpenRoot(s.spec.Shares[s.shareAt(s.spec.Root.Home)].Source)
	if err != nil {
		return
	}
	defer home.Close()
	for _, name := range s.steering.links {
		if target, _ := home.Readlink(name); strings.HasPrefix(target, presetFiles+"/") {
			_ = home.Remove(name)
		}
	}
}
