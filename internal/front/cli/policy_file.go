package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policytext"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/trust"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const policyFileName = "glassroom.yaml"

// policyFile is a policy file, read once, so that what is accepted is what runs.
type policyFile struct {
	// name is for messages; path is absolute.
	name, path string
	data       []byte
	options    policy.ParseOptions
	// found is set for the project's file, which needs acceptance.
	found bool
}

// openPolicyHere is openPolicy from where the caller stands.
func openPolicyHere(name string) (place, *policyFile, error) {
	at, err := findPlace()
	if err != nil {
		return at, nil, err
	}
	file, err := at.openPolicy(name)
	return at, file, err
}

// openPolicy reads the named file. With no name it reads the nearest
// glassroom.yaml up to the top of the project, and returns nil if there is none.
func (at place) openPolicy(name string) (*policyFile, error) {
	if name != "" {
		return at.readPolicy(name)
	}
	path, err := at.findPolicy()
	if path == "" || err != nil {
		return nil, err
	}
	data, err := project.ReadFile(path, policy.MaxFileSize)
	if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	name, _ = filepath.Rel(at.dir, path)
	file := at.newPolicyFile(name, path, data)
	file.found = true
	return file, nil
}

func (at place) findPolicy() (string, error) {
	for dir := at.dir; ; dir = filepath.Dir(dir) {
		for _, name := range []string{policyFileName, "glassroom.yml", "glassroom.json"} {
			path := filepath.Join(dir, name)
			if _, err := os.Lstat(path); err != nil {
				continue
			}
			if name != policyFileName {
				// Running on without it would drop whatever it hides or denies.
				return "", fmt.Errorf("%s is not read by itself; rename it to %s, or pass it with -p", path, policyFileName)
			}
			return path, nil
		}
		if dir == at.root {
			return "", nil
		}
	}
}

// readPolicy also takes a pipe, as in -p <(command).
func (at place) readPolicy(name string) (*policyFile, error) {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the policy file %s does not exist; `glassroom init` writes one", name)
	} else if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, policy.MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	path := filepath.Join(at.dir, filepath.Base(name))
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(name, "/dev/") {
		path = at.locate(name)
	}
	return at.newPolicyFile(name, path, data), nil
}

// locate returns a file's absolute path, with the links above it resolved.
func (at place) locate(name string) string {
	if !filepath.IsAbs(name) {
		name = at.dir + "/" + name
	}
	dir, base := filepath.Split(name)
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	return filepath.Join(dir, base)
}

func (at place) newPolicyFile(name, path string, data []byte) *policyFile {
	return &policyFile{name: name, path: path, data: data, options: policy.ParseOptions{Name: name, Dir: filepath.Dir(path), Home: at.home}}
}

// parse reads the file over level, or over its own level if that is empty.
func (f *policyFile) parse(level policy.Level) (*policy.Policy, error) {
	options := f.options
	options.Level = level
	p, err := policy.Parse(f.data, options)
	if err != nil {
		return nil, err
	}
	for i, name := range p.Use {
		if _, err := presets.Find(name); err != nil {
			return nil, p.Fault(fmt.Sprintf("use[%d]", i), err.Error())
		}
	}
	return p, nil
}

func (f *policyFile) content() (*policy.Policy, *trust.Content, error) {
	p, err := f.parse("")
	if err != nil {
		return nil, nil, err
	}
	content, err := trust.Describe(f.path, f.data, p)
	return p, content, err
}

// requireAccepted refuses a file that was found, not named, unless the user has accepted it. f may be nil.
func (f *policyFile) requireAccepted() error {
	if f == nil || !f.found {
		return nil
	}
	p, content, err := f.content()
	if err != nil {
		return err
	}
	state, err := stateDir()
	if err != nil {
		return err
	}
	err = content.Check(state)
	if refusal, ok := errors.AsType[*trust.NotAccepted](err); ok {
		return &unacceptedPolicy{name: f.name, cause: refusal.Cause, grants: describeGrants(p, content)}
	}
	return err
}

type unacceptedPolicy struct{ name, cause, grants string }

func (e *unacceptedPolicy) Error() string {
	return fmt.Sprintf("%s %s, and a cloned repository or an agent may have written it.\n%sIf that is what you want, "+
		"run `glassroom trust`.", e.name, e.cause, e.grants)
}

// describeGrants shows all that a file sets, with its paths and aliases spelt
// out and its comments left off, since they could mislead.
func describeGrants(p *policy.Policy, content *trust.Content) string {
	base := policy.Default(p.Level)
	base.Level = policy.Standard
	text := policytext.Beyond(p, base, nil)
	if text == "" {
		return "It grants nothing beyond level standard.\n"
	}
	var notes []string
	if p.Isolation == policy.Container {
		notes = append(notes, "isolation is container, which shares the host's kernel")
	}
	if p.Emulate {
		notes = append(notes, "the microVM is emulated, which is no security boundary")
	}
	if p.Cache {
		notes = append(notes, "the cache lets a run affect later ones")
	}
	if p.Docker.Engine {
		notes = append(notes, "Docker makes the workload root of the sandbox's own kernel, and lets it read your stored images")
	}
	if len(p.Docker.Registries) > 0 {
		notes = append(notes, "images are pulled from docker.registries with your login")
	}
	for _, name := range p.Use {
		preset, _ := presets.Find(name)
		notes = append(notes, "preset "+name+" allows "+preset.Summary)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		if strings.HasPrefix(p.Secrets[name].From, "command:") {
			notes = append(notes, "the command of secret "+name+" runs on this host, outside the sandbox")
		}
	}
	for _, path := range slices.Sorted(maps.Keys(content.Links)) {
		notes = append(notes, path+" leads to "+content.Links[path])
	}
	for _, note := range notes {
		text += "# " + plain.Line(note) + "\n"
	}
	return "It grants:\n\n" + indentText(plain.Text(text), "  ") + "\n"
}

func indentText(text, indent string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(indent + line)
	}
	return out.String()
}
