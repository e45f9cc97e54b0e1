package policy

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// maxFaults bounds the faults reported at once.
const maxFaults = 10

// choice is a string type with a fixed set of values.
type choice interface{ choices() []string }

func (Level) choices() []string         { return []string{"strict", "standard", "light", "minimal"} }
func (Isolation) choices() []string     { return []string{"gvisor", "container", "microvm", "wasm"} }
func (User) choices() []string          { return []string{"default", "root"} }
func (WorkspaceMode) choices() []string { return []string{"review", "direct", "readonly", "none"} }
func (RootMode) choices() []string      { return []string{"readonly", "ephemeral"} }
func (Unlisted) choices() []string      { return []string{"block", "ask"} }
func (API) choices() []string           { return []string{"openai", "anthropic", "gemini", "bedrock", "vertex"} }
func (Period) choices() []string        { return []string{"run", "day", "month"} }
func (Screen) choices() []string        { return []string{"off", "warn", "block"} }
func (AuditFiles) choices() []string    { return []string{"all", "changes"} }
func (SinkType) choices() []string      { return []string{"syslog", "otlp", "webhook"} }

// faults collects what is wrong with a policy.
type faults []*Error

func (f *faults) add(key, format string, args ...any) {
	if len(*f) < maxFaults {
		*f = append(*f, &Error{Key: key, Message: fmt.Sprintf(format, args...)})
	}
}

// require adds a fault unless ok.
func (f *faults) require(ok bool, key, format string, args ...any) {
	if !ok {
		f.add(key, format, args...)
	}
}

func (f *faults) oneOf(key string, value choice) {
	if s := fmt.Sprint(value); !slices.Contains(value.choices(), s) {
		f.add(key, "unknown value %q; %s", s, spelling.Hint(s, value.choices()))
	}
}

func (f *faults) hostPath(key, name string) {
	f.require(path.IsAbs(name) && path.Clean(name) == name && !strings.Contains(name, "\x00"), key, "%q is not a clean absolute path", name)
}

func (f *faults) name(key, name string) {
	f.require(name == "" || len(name) <= 64 && only(name, letters+digits+"._-") && only(name[:1], letters+digits),
		key, "%q is not a name: use up to 64 letters, digits, dots, dashes and underscores, not a path", name)
}

func (f *faults) amount(key string, n float64) {
	f.require(n >= 0 && !math.IsInf(n, 0), key, "must be a positive number")
}

func (f *faults) url(key, text string, schemes ...string) {
	u, err := url.Parse(text)
	ok := err == nil && slices.Contains(schemes, u.Scheme) && (u.Host != "" || u.Scheme == "unix" && u.Path != "")
	f.require(ok, key, "must be a URL that starts with %s://", strings.Join(schemes, ":// or "))
}

func (f faults) err() error {
	errs := make([]error, len(f))
	for i, fault := range f {
		errs[i] = fault
	}
	return errors.Join(errs...)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Validate reports what is wrong with the policy, or cannot be enforced, as
// one or more joined *Error values.
func (p *Policy) Validate() error { return p.source.locate(p.faults()).err() }

func (p *Policy) faults() faults {
	var f faults
	if p.Version != Version {
		f.add("version", "version %d is not known; this Glassroom reads version %d", p.Version, Version)
		return f
	}
	for _, check := range []func(*faults){
		p.checkSandbox, p.checkCache, p.checkWasm, p.checkFiles, p.checkNetwork, p.checkSecrets, p.checkCommands,
		p.checkDocker, p.checkTools, p.checkLimits, p.checkRecord,
	} {
		check(&f)
	}
	return f
}

func (p *Policy) checkSandbox(f *faults) {
	f.oneOf("level", p.Level)
	f.oneOf("isolation", p.Isolation)
	f.oneOf("user", p.User)
	f.require(p.Image != "" && only(p.Image, letters+digits+"._-/:@[]"), "image",
		"%q is not host, a registry reference or an imported name", p.Image)
	f.require(len(p.Use) == 0, "use", "presets are applied by the command line and by glassroom.ExpandPresets; "+
		"`glassroom policy show --json` prints a policy with them applied")
	f.name("home", p.Home)
	if p.Isolation == Container {
		f.require(p.User != UserRoot, "user", "root needs a kernel of the sandbox's own; use isolation: gvisor")
		f.require(p.Filesystem.Root != RootEphemeral, "filesystem.root",
			"an ephemeral root needs a kernel of the sandbox's own; use isolation: gvisor")
	}
	f.require(!p.Emulate || p.Isolation == MicroVM, "emulate", "only a microVM can be emulated; remove this, or use isolation: microvm")
	for _, name := range sortedKeys(p.Env) {
		f.require(name != "" && !strings.ContainsAny(name, "= \t\n\x00"), "env."+name, "%q is not a variable name", name)
		f.require(!strings.Contains(p.Env[name], "\x00"), "env."+name, "the value contains a NUL byte")
		p.checkSecretRefs(f, "env."+name, p.Env[name])
	}
	f.require(!strings.ContainsAny(p.Jail.AppArmor, "\x00\n"), "jail.apparmor", "not a profile name")
	f.require(p.Jail.SELinux == "" || strings.Count(p.Jail.SELinux, ":") >= 2 && only(p.Jail.SELinux, letters+digits+"_:.,-"),
		"jail.selinux", "%q is not a label of the form user:role:type:level", p.Jail.SELinux)
	f.require(p.Jail.AppArmor == "" || p.Jail.SELinux == "", "jail", "name an AppArmor profile or an SELinux label, not both")
}

func (p *Policy) checkCache(f *faults) {
	const turnOff = "; remove this, or pass --cache=false"
	switch {
	case !p.Cache:
	case p.Level == Strict:
		f.add("cache", "level strict starts every run clean, since a cache can carry an attack into the next"+turnOff)
	case p.Isolation == Wasm:
		f.add("cache", "a wasm sandbox runs no build tools"+turnOff)
	case p.Workspace.Mode == WorkspaceNone:
		f.add("cache", "a cache belongs to a project, and workspace.mode is none"+turnOff)
	case len(p.Audit.EncryptTo) > 0:
		f.add("cache", "a cache would keep compiled code unencrypted, and audit.encrypt_to is set"+turnOff)
	}
}

func (p *Policy) checkFiles(f *faults) {
	f.oneOf("workspace.mode", p.Workspace.Mode)
	f.oneOf("filesystem.root", p.Filesystem.Root)
	if p.Workspace.Path != "" {
		f.hostPath("workspace.path", p.Workspace.Path)
	}
	_, err := hide.New(p.Workspace.Hide, p.Workspace.Show)
	if fault, ok := errors.AsType[*hide.Error](err); ok {
		f.add(fault.Rule, "%v", fault.Err)
	}
	for i, pattern := range p.Workspace.Hide {
		rel, inside := subpath.Rel(strings.TrimSuffix(pattern, "/"), p.Workspace.Path)
		f.require(!inside || strings.Count(p.Workspace.Path, "/") < 2, indexed("workspace.hide", i),
			"patterns are relative to the workspace; write /%s", rel)
	}
	read := map[string]bool{}
	for i, name := range p.Filesystem.Read {
		f.hostPath(indexed("filesystem.read", i), name)
		read[name] = true
	}
	for i, name := range p.Filesystem.Write {
		f.hostPath(indexed("filesystem.write", i), name)
		f.require(!read[name], indexed("filesystem.write", i), "%s is in filesystem.read too; list it once", name)
	}
	for _, name := range sortedKeys(p.Filesystem.Files) {
		f.hostPath("filesystem.files."+name, strings.TrimPrefix(name, "~"))
		p.checkSecretRefs(f, "filesystem.files."+name, p.Filesystem.Files[name])
	}
}

func (p *Policy) checkSecretRefs(f *faults, key, text string) {
	for _, rest := range strings.Split(text, "${secrets.")[1:] {
		name, _, _ := strings.Cut(rest, "}")
		_, known := p.Secrets[name]
		f.require(known, key, "it refers to the secret %.64q, which is not under secrets", name)
	}
}

func (p *Policy) checkSecrets(f *faults) {
	for _, name := range sortedKeys(p.Secrets) {
		secret, key := p.Secrets[name], "secrets."+name
		f.require(name != "" && only(name, letters+digits+"_") && !only(name[:1], digits), key, "%q is not a variable name", name)
		_, inEnv := p.Env[name]
		f.require(!inEnv, key, "%s is in env too, which would put a real value inside; keep one of them", name)
		// The text is not quoted back: it may be a pasted secret.
		switch kind, where, _ := strings.Cut(secret.From, ":"); {
		case secret.From == FromValue:
			f.require(secret.Value != "", key+".from",
				"the value is missing; a file cannot contain one, so use env:, file: or the preset that made this secret")
		case !slices.Contains([]string{"env", "file", "command", "vault", "aws", "login"}, kind) || strings.TrimSpace(where) == "":
			f.add(key+".from", "must say where the value is: env:NAME, file:PATH, command:LINE, vault:PATH#FIELD or aws:ID[#KEY]")
		case kind == "file":
			f.hostPath(key+".from", where)
		case kind == "login":
			secret.checkLogin(f, key)
		case kind == "vault":
			f.require(strings.Contains(strings.Trim(where, "#"), "#"), key+".from", "name the field too, as vault:PATH#FIELD")
		}
		_, signs := secret.AWSProfile()
		f.require(signs || len(secret.Services) == 0, key+".services", "services goes only with from: login:aws")
		f.require(len(secret.Hosts) > 0, key, "hosts must list where the secret may be sent")
		for i, entry := range secret.Hosts {
			host, err := ParseHostRule(entry)
			f.require(err == nil, indexed(key+".hosts", i), "%v", err)
			f.require(host.Host != "*", indexed(key+".hosts", i), `"*" would hand the secret to any host; name the hosts`)
		}
		f.amount(key+".ttl", float64(secret.TTL))
	}
}

func (p *Policy) checkCommands(f *faults) {
	check := func(list string, entries []string) {
		for i, entry := range entries {
			if strings.Contains(entry, "/") {
				f.hostPath(indexed(list, i), entry)
				continue
			}
			f.require(entry != "" && !strings.ContainsAny(entry, " \t\n\x00,*"), indexed(list, i),
				"%q is not one executable's name or absolute path; rules do not look at arguments", entry)
		}
	}
	check("commands.allow", p.Commands.Allow)
	check("commands.deny", p.Commands.Deny)
	for i, name := range p.Syscalls.Deny {
		f.require(name != "" && only(name, lowerCase+digits+"_"), indexed("syscalls.deny", i), "%q is not the name of a system call", name)
	}
}

func (p *Policy) checkLimits(f *faults) {
	l := p.Limits
	f.require(l.CPUs == 0 || l.CPUs >= 0.01 && l.CPUs <= 4096, "limits.cpus", "must be from 0.01 to 4096")
	f.require(l.Memory == 0 || l.Memory >= MiB, "limits.memory", "%s is too little to start a program", l.Memory)
	f.require(l.Processes >= 0 && l.Processes <= 1<<22, "limits.processes", "must be from 1 to %d", 1<<22)
	f.amount("limits.disk", float64(l.Disk))
	f.amount("limits.scratch", float64(l.Scratch))
	f.amount("limits.io", float64(l.IO))
	f.amount("limits.upload", float64(l.Upload))
	f.amount("limits.output", float64(l.Output))
	f.amount("limits.time", float64(l.Time))
	f.amount("limits.command_time", float64(l.CommandTime))
	f.amount("budget.usd", p.Budget.USD)
	f.amount("budget.tokens", float64(p.Budget.Tokens))
	f.oneOf("budget.per", p.Budget.Per)
	f.name("budget.name", p.Budget.Name)
	f.amount("approvals.timeout", float64(p.Approvals.Timeout))
	for _, model := range sortedKeys(p.Budget.Prices) {
		price := p.Budget.Prices[model]
		for _, n := range []float64{price.Input, price.Output, price.CacheRead, price.CacheWrite} {
			f.amount("budget.prices."+model, n)
		}
	}
}

func (p *Policy) checkRecord(f *faults) {
	f.oneOf("guard.screen_input", p.Guard.ScreenInput)
	f.oneOf("audit.files", p.Audit.Files)
	for i, sink := range p.Audit.Sinks {
		key := indexed("audit.sinks", i)
		f.oneOf(key+".type", sink.Type)
		if sink.Token != "" {
			name, fromEnv := strings.CutPrefix(sink.Token, "env:")
			f.require(fromEnv && name != "" && sink.Type != SinkSyslog, key+".token", "must be env:NAME, on an otlp or webhook sink")
		}
		if sink.Type != SinkSyslog {
			f.url(key+".url", sink.URL, "https", "http")
		} else if sink.URL != "" {
			f.url(key+".url", sink.URL, "udp", "tcp", "tls", "unix")
		}
	}
	for i, recipient := range p.Audit.EncryptTo {
		f.require(strings.HasPrefix(recipient, "age1"), indexed("audit.encrypt_to", i), "must be a public key that starts with age1")
	}
	if p.Alerts.Webhook != "" {
		f.url("alerts.webhook", p.Alerts.Webhook, "https", "http")
	}
}
