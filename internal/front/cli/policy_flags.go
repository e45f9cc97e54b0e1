package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/internal/base/userpath"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// policyFlags are the flags that choose and adjust a policy.
type policyFlags struct {
	file, level, isolation, image, user, root, workspace string
	cpus, memory, timeout, home                          string
	use, allow, publish, forward                         []string
	read, write, env, secrets                            []string
	ask, emulate, cache                                  bool

	// noCommand says that the image's own command is to run.
	noCommand bool
	// used is the file that resolve read, if any.
	used string
}

func (f *policyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "policy", "p", "", "policy `FILE` (default: the project's glassroom.yaml, once accepted)")
	flags.StringVar(&f.level, "level", "", "`LEVEL` to start from: strict, standard (the default), light or minimal")
	flags.StringVar(&f.isolation, "isolation", "", "`KIND` of isolation: gvisor, container, wasm or microvm (untested on KVM)")
	flags.BoolVar(&f.emulate, "emulate", false, "run a microvm without KVM: slow, and no security boundary")
	flags.StringVar(&f.image, "image", "", "root `IMAGE`: host, a registry reference or an imported name")
	flags.StringSliceVar(&f.use, "use", nil, "add a `PRESET`: "+strings.Join(presets.Names(), ", "))
	flags.StringSliceVar(&f.allow, "allow", nil, "allow connections to `HOST[:PORT]`; without a port, 80 and 443")
	flags.BoolVar(&f.ask, "ask", false, "ask you about each host that no rule names, in place of blocking it")
	flags.StringSliceVar(&f.publish, "publish", nil, "offer a port inside on the host's loopback, `[HOSTPORT:]PORT`")
	flags.StringSliceVar(&f.forward, "forward", nil, "offer a `PORT` of the host's loopback on localhost inside")
	flags.StringArrayVar(&f.read, "ro", nil, "share `PATH` read-only")
	flags.StringArrayVar(&f.write, "rw", nil, "share `PATH` writable; writes reach the host at once, without review")
	flags.StringVar(&f.user, "user", "", "run as `USER`: default or root")
	flags.StringVar(&f.root, "root", "", "`MODE` of the root file system: readonly or ephemeral")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, `NAME[=VALUE]`; the sandbox sees its real value")
	flags.StringArrayVar(&f.secrets, "secret", nil, "let your variable be sent to a host, `NAME@HOST`; the sandbox sees only a placeholder")
	flags.StringVar(&f.workspace, "workspace", "", "`MODE` of the project folder: review, direct, readonly or none")
	flags.StringVar(&f.cpus, "cpus", "", "limit CPU to `N` cores")
	flags.StringVar(&f.memory, "memory", "", "limit memory to `SIZE`, such as 2GiB")
	flags.StringVar(&f.timeout, "timeout", "", "end the run after `TIME`, such as 10m")
	flags.StringVar(&f.home, "home", "", "keep the home folder between runs under `NAME`")
	flags.BoolVar(&f.cache, "cache", false, "keep the project's build and package caches between runs; a run can then affect later ones")
	for name, values := range map[string][]string{
		"level": {"strict", "standard", "light", "minimal"}, "isolation": {"gvisor", "container", "microvm", "wasm"},
		"use": presets.Names(), "user": {"default", "root"}, "root": {"readonly", "ephemeral"},
		"workspace": {"review", "direct", "readonly", "none"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	_ = cmd.MarkFlagFilename("policy", "yaml", "yml", "json")
}

// resolve returns the policy that a run gets: level, presets, file and flags,
// validated, with Workspace.Path settled. It refuses a file that was found, not
// named, unless the user has accepted it.
func (f *policyFlags) resolve(cmd *cobra.Command) (*policy.Policy, error) {
	at, file, err := openPolicyHere(f.file)
	if err != nil {
		return nil, err
	}
	if err := file.requireAccepted(); err != nil {
		return nil, err
	}
	if file != nil {
		f.used = file.path
	}
	p, err := f.merge(cmd, at, file)
	if err == nil && f.noCommand {
		err = f.suitImage(cmd, p)
	}
	if err != nil {
		return nil, err
	}
	return p, at.finish(cmd.Context(), p)
}

// merge lays the flags over the file, or over the level if file is nil.
func (f *policyFlags) merge(cmd *cobra.Command, at place, file *policyFile) (*policy.Policy, error) {
	level := policy.Level(strings.ToLower(f.level))
	p := policy.Default(cmp.Or(level, policy.Standard))
	if file != nil {
		var err error
		if p, err = file.parse(level); err != nil {
			return nil, err
		}
	}
	p.Isolation = cmp.Or(policy.Isolation(strings.ToLower(f.isolation)), p.Isolation)
	if cmd.Flags().Changed("emulate") {
		p.Emulate = f.emulate
	} else if f.isolation != "" && p.Isolation != policy.MicroVM {
		p.Emulate = false // the file's, for the wall that it named
	}
	p.User = cmp.Or(policy.User(strings.ToLower(f.user)), p.User)
	p.Filesystem.Root = cmp.Or(policy.RootMode(strings.ToLower(f.root)), p.Filesystem.Root)
	p.Workspace.Mode = cmp.Or(policy.WorkspaceMode(strings.ToLower(f.workspace)), p.Workspace.Mode)
	p.Image, p.Home = cmp.Or(f.image, p.Image), cmp.Or(f.home, p.Home)
	if cmd.Flags().Changed("cache") {
		p.Cache = f.cache
	}
	if f.ask {
		p.Network.Unlisted = policy.UnlistedAsk
	}
	m := flagMerger{p, at}
	for _, flag := range []struct {
		name   string
		values []string
		add    func(string) error
	}{
		{"use", f.use, m.use}, {"allow", f.allow, m.allow}, {"publish", f.publish, m.publish}, {"forward", f.forward, m.forward},
		{"ro", f.read, m.share(&p.Filesystem.Read)}, {"rw", f.write, m.share(&p.Filesystem.Write)},
		{"env", f.env, m.env}, {"secret", f.secrets, m.secret}, {"cpus", given(f.cpus), m.cpus},
		{"memory", given(f.memory), func(s string) error { return p.Limits.Memory.UnmarshalText([]byte(s)) }},
		{"timeout", given(f.timeout), func(s string) error { return p.Limits.Time.UnmarshalText([]byte(s)) }},
	} {
		for _, value := range flag.values {
			if err := flag.add(value); err != nil {
				return nil, fmt.Errorf("--%s: %w", flag.name, err)
			}
		}
	}
	return p, nil
}

func given(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

func addOnce[T comparable](list *[]T, value T) {
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
}

// flagMerger has a method for each flag that adds to a policy.
type flagMerger struct {
	p  *policy.Policy
	at place
}

func (m flagMerger) use(name string) error {
	preset, err := presets.Find(strings.ToLower(strings.TrimSpace(name)))
	addOnce(&m.p.Use, preset.Name)
	return err
}

func (m flagMerger) allow(host string) error {
	rule, err := policy.ParseHostRule(host)
	m.p.Network.Allow = append(m.p.Network.Allow, rule)
	return err
}

func (m flagMerger) publish(text string) error {
	var ports policy.PortMap
	err := ports.UnmarshalText([]byte(text))
	addOnce(&m.p.Network.Publish, ports)
	return err
}

func (m flagMerger) forward(text string) error {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	addOnce(&m.p.Network.Forward, uint16(port))
	return nil
}

func (m flagMerger) share(list *[]string) func(string) error {
	return func(name string) error {
		path, err := userpath.Expand(name, m.at.dir, m.at.home)
		addOnce(list, path)
		return err
	}
}

func (m flagMerger) env(text string) error {
	name, value, set := strings.Cut(text, "=")
	if !set {
		if value, set = os.LookupEnv(name); !set {
			return fmt.Errorf("%s is not set in your environment; export it, or write %[1]s=VALUE", name)
		}
	}
	if m.p.Env == nil {
		m.p.Env = map[string]string{}
	}
	m.p.Env[name] = value
	return nil
}

func (m flagMerger) secret(text string) error {
	name, hosts, ok := strings.Cut(text, "@")
	if !ok || strings.Contains(name, "=") {
		// The text is not quoted back: it may be the secret itself.
		return errors.New("write NAME@HOST, where NAME is a variable of yours that has the value")
	}
	secret, inFile := m.p.Secrets[name]
	if !inFile {
		if os.Getenv(name) == "" {
			return fmt.Errorf("the variable %s is not set in your environment; export it first", name)
		}
		secret.From = "env:" + name
	}
	for host := range strings.SplitSeq(hosts, ",") {
		rule, err := policy.ParseHostRule(host)
		if err != nil {
			return err
		}
		addOnce(&secret.Hosts, rule.Target())
	}
	if m.p.Secrets == nil {
		m.p.Secrets = map[string]policy.Secret{}
	}
	m.p.Secrets[name] = secret
	return nil
}

func (m flagMerger) cpus(text string) (err error) {
	if text == "none" {
		m.p.Limits.CPUs = 0
	} else if m.p.Limits.CPUs, err = strconv.ParseFloat(text, 64); err != nil || m.p.Limits.CPUs <= 0 {
		return fmt.Errorf("%q is not a number of cores such as 2 or 0.5, or none", text)
	}
	return nil
}
