package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
)

const (
	scratch     = "scratch"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Options are what a plan depends on besides the Dockerfile.
type Options struct {
	// Name is the file's, for messages.
	Name string
	// Target names the stage to build. Empty is the last.
	Target string
	Args   map[string]string
	// Resolve finds an image, and may pull it.
	Resolve func(name string) (digest string, config v1.Config, err error)
}

// Read plans a build. What is unsupported or malformed is refused before Resolve is
// called, unless it takes an image's own variables to tell. Its errors are of type *Error.
func Read(data []byte, opts Options) (*Plan, error) {
	if _, err := plan(data, opts, true); err != nil {
		return nil, err
	}
	return plan(data, opts, false)
}

type planner struct {
	Options
	*parsed
	expander
	// dry marks the first pass, in which every image seems to have no configuration.
	dry        bool
	globalArgs variables
	planned    []*stage // by their place in the file; nil until needed
	plan       Plan
}

// stage is a Stage that is being planned.
type stage struct {
	*planner
	*Stage
	index int
	// env has the arguments as well as Config.Env.
	env    variables
	hasCmd bool
}

func plan(data []byte, opts Options, dry bool) (*Plan, error) {
	file, err := parse(opts.Name, data)
	if err != nil {
		return nil, err
	}
	p := &planner{
		Options: opts, parsed: file, expander: expander{shell.NewLex(file.escape), new(maxExpanded)},
		dry: dry, planned: make([]*stage, len(file.stages)),
	}
	target, err := p.findTarget()
	if err != nil {
		return nil, &Error{p.Name, 0, err}
	}
	if err := p.planGlobals(cmp.Or(file.stages[target].Name, "default")); err != nil {
		return nil, err
	}
	if _, err := p.planStage(target); err != nil {
		return nil, err
	}
	p.plan.Unused = p.unusedArgs()
	return &p.plan, nil
}

func (p *planner) findTarget() (int, error) {
	if p.Target == "" {
		return len(p.stages) - 1, nil
	}
	if i := p.named(p.Target, len(p.stages)); i >= 0 {
		return i, nil
	}
	var names []string
	for _, s := range p.stages {
		if s.Name != "" {
			names = append(names, s.Name)
		}
	}
	if len(names) == 0 {
		return 0, fmt.Errorf("no stage is named %.100q; name one with FROM … AS NAME", p.Target)
	}
	return 0, fmt.Errorf("no stage is named %.100q; %s", p.Target, spelling.Hint(p.Target, names))
}

// named finds the last stage of a name among the first few, or returns -1.
func (p *planner) named(name string, among int) int {
	for i, s := range slices.Backward(p.stages[:among]) {
		if strings.EqualFold(s.Name, name) {
			return i
		}
	}
	return -1
}

func (p *planner) planGlobals(target string) error {
	builtIn := []string{"TARGETSTAGE=" + target}
	for _, side := range []string{"BUILD", "TARGET"} {
		builtIn = append(builtIn,
			side+"PLATFORM=linux/"+runtime.GOARCH, side+"OS=linux", side+"OSVERSION=", side+"ARCH="+runtime.GOARCH, side+"VARIANT=")
	}
	for _, pair := range builtIn {
		name, value, _ := strings.Cut(pair, "=")
		if given, ok := p.Args[name]; ok {
			value = given
		}
		if err := p.globalArgs.set(name, value); err != nil {
			return &Error{p.Name, 0, err}
		}
	}
	for _, command := range p.globals {
		if err := p.declare(command, &p.globalArgs); err != nil {
			return &Error{p.Name, firstLine(command.Location()), err}
		}
	}
	return nil
}

// declare carries out an ARG. The user's value comes first, then the default, then that of the ARG before the first FROM.
func (p *planner) declare(command *instructions.ArgCommand, env *variables) (err error) {
	for _, arg := range command.Args {
		value, ok := p.Args[arg.Key]
		if !ok && arg.Value != nil {
			value, err = p.word(*arg.Value, *env)
			ok = true
		} else if !ok {
			value, ok = p.globalArgs.get(arg.Key)
		}
		if ok && err == nil {
			err = env.set(arg.Key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) unusedArgs() []string {
	unused := maps.Clone(p.Args)
	maps.DeleteFunc(unused, func(name, _ string) bool { return p.globalArgs.index(name) >= 0 })
	for _, s := range p.stages {
		for _, command := range s.Commands {
			if declared, ok := command.(*instructions.ArgCommand); ok {
				for _, arg := range declared.Args {
					delete(unused, arg.Key)
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(unused))
}

// planStage ends, since a stage can use only those above it.
func (p *planner) planStage(index int) (*stage, error) {
	if p.planned[index] != nil {
		return p.planned[index], nil
	}
	from := p.stages[index]
	s := &stage{planner: p, index: index, Stage: &Stage{Name: cmp.Or(from.Name, "stage-"+strconv.Itoa(index))}}
	if err := s.begin(from); err != nil {
		return nil, p.locate(err, firstLine(from.Location))
	}
	for _, command := range from.Commands {
		err := s.add(command)
		if _, unknown := errors.AsType[*needsVariables](err); err != nil && (!p.dry || !unknown) {
			return nil, p.locate(err, firstLine(command.Location()))
		}
	}
	p.planned[index], p.plan.Stages = s, append(p.plan.Stages, s.Stage)
	return s, nil
}

// needsVariables marks a fault that the variables of a base image could mend.
type needsVariables struct{ error }

func (p *planner) locate(err error, line int) error {
	if located, ok := errors.AsType[*Error](err); ok {
		return located
	}
	return &Error{p.Name, line, err}
}

// begin carries out a FROM.
func (s *stage) begin(from *instructions.Stage) error {
	name, nameErr := s.word(from.BaseName, s.globalArgs)
	platform, platformErr := s.word(from.Platform, s.globalArgs)
	switch err := cmp.Or(nameErr, platformErr); {
	case err != nil:
		return err
	case name == "":
		return fmt.Errorf("FROM %s names no image; declare the argument before the first FROM, and give it a value", from.BaseName)
	case from.Platform != "" && !isNative(platform):
		return errclass.Unsupported("FROM --platform=%s is not supported: images are built for this machine, linux/%s", platform, runtime.GOARCH)
	}
	if i := s.named(name, s.index); i >= 0 {
		base, err := s.planStage(i)
		if err != nil {
			return err
		}
		s.Base, s.Config, s.env = Source{Stage: base.Stage}, *base.Config.DeepCopy(), slices.Clone(base.env)
	} else {
		var err error
		if s.Base, s.Config, err = s.image(name); err != nil {
			return err
		}
	}
	if len(s.Config.OnBuild) > 0 {
		return errclass.Unsupported("%s has ONBUILD instructions, which are not supported; start from an image without them", name)
	}
	if variables(s.Config.Env).index("PATH") < 0 {
		s.Config.Env = append(s.Config.Env, "PATH="+defaultPath)
	}
	for _, pair := range s.Config.Env {
		name, value, _ := strings.Cut(pair, "=")
		if err := s.env.set(name, value); err != nil {
			return err
		}
	}
	return nil
}

func isNative(platform string) bool {
	spellings := map[string][]string{"amd64": {"amd64", "amd64/v1", "x86_64", "x86-64"}, "arm64": {"arm64", "arm64/v8", "aarch64"}}
	platform = strings.ToLower(platform)
	return platform == "linux" || slices.Contains(spellings[runtime.GOARCH], strings.TrimPrefix(platform, "linux/"))
}

func (p *planner) image(name string) (Source, v1.Config, error) {
	if name == scratch || p.dry {
		return Source{}, v1.Config{}, nil
	}
	digest, config, err := p.Resolve(name)
	return Source{Image: digest}, *config.DeepCopy(), err
}

// source finds what a --from names: a stage by its name or number, an image, or with no name the context.
func (s *stage) source(from string) (Source, error) {
	if from == "" {
		return Source{Context: true}, nil
	}
	if strings.Contains(from, "$") {
		return Source{}, errors.New("--from takes no variables; add a stage such as FROM $IMAGE AS NAME, and use its name")
	}
	index, err := strconv.Atoi(from)
	if err != nil {
		if index = s.named(from, len(s.stages)); index < 0 {
			source, _, err := s.image(from)
			return source, err
		}
	}
	if index < 0 || index >= s.index {
		return Source{}, fmt.Errorf("--from=%s is not a stage above this one", from)
	}
	other, err := s.planStage(index)
	if err != nil {
		return Source{}, err
	}
	return Source{Stage: other.Stage}, nil
}
