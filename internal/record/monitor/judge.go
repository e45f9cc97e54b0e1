package monitor

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Sandbox is what a run was meant to be able to do.
type Sandbox struct {
	Policy *policy.Policy
	Rules  *policy.Rules
	// Commands is nil when any command may run.
	Commands *policy.CommandRules
	// Own lists the folders that the sandbox may write though the policy does
	// not name them: scratch, home, /dev and /proc.
	Own []string
	// AnyRoot says that such folders may lie anywhere.
	AnyRoot bool
	// Made reports whether the workload itself put a path of the workspace
	// there, perhaps in an earlier run. It may be nil.
	Made func(path string) bool
	// Hidden reports whether a file with the name of a credential is hidden, and is not served because
	// git tracks it or it has no key. If it is nil, no such file counts as hidden.
	Hidden func(path string) bool
	// Proxied says that a recorded address may be that of the host's proxy.
	Proxied bool
}

// maxRemembered bounds each set that a workload can add to. A full set makes
// the judge lenient, never wrong.
const maxRemembered = 10000

// judge checks only what is known to have happened against a run. An attempt,
// whose path a workload can fake, is never evidence.
type judge struct {
	Sandbox
	approved map[string]bool // host:port for which a person said yes
	made     map[string]bool // paths whose content the workload put there
	earlier  []pastRules     // oldest first
}

func remember(set map[string]bool, key string) {
	if len(set) < maxRemembered {
		set[key] = true
	}
}

// forbids returns the rule against an event and why, or no reason if it may be.
func (j *judge) forbids(e *audit.Event) (rule, reason string) {
	if e.Kind == audit.Approval && e.Verdict == audit.Allowed {
		if to, ok := destinationOf(e.Target); ok {
			remember(j.approved, to.String())
		}
	}
	// A secret's use has no outcome: it is in the request by then.
	if e.Verdict != audit.Allowed || e.Outcome != audit.Succeeded && e.Kind != audit.SecretUse {
		return "", ""
	}
	d := permitted
	switch e.Kind {
	case audit.NetConnect, audit.HTTPRequest:
		d = j.trafficSince(e)
	case audit.SecretUse:
		d = j.secret(e)
	case audit.ProcessExec:
		if j.Commands != nil && path.IsAbs(e.Target) {
			d = j.Commands.Exec(e.Target)
		}
	case audit.FileRead:
		d = j.read(cmp.Or(e.To, e.Target))
	case audit.FileWrite:
		d = j.change(cmp.Or(e.To, e.Target))
	case audit.FileDelete:
		d = j.write(e.Target)
	case audit.FileRename:
		d = j.rename(e.Target, e.To)
	}
	if d.Verdict != policy.Deny || e.Unconfirmed {
		return "", ""
	}
	return d.Rule, cmp.Or(d.Reason, "the policy forbids it")
}

var permitted = policy.Decision{Verdict: policy.Allow}

// destination is where a connection or a request went.
type destination struct {
	host string
	port uint16
	// rest is a request's path and query, as the origin got them.
	rest string
}

func (d destination) String() string { return net.JoinHostPort(d.host, strconv.Itoa(int(d.port))) }

var usualPorts = map[string]string{"http": "80", "https": "443"}

// destinationOf reads host:port or a URL. The path is left unparsed, so that
// nothing a workload puts there can keep the host from being judged.
func destinationOf(target string) (d destination, ok bool) {
	scheme, authority, isURL := strings.Cut(target, "://")
	if !isURL {
		scheme, authority = "", target
	} else if at := strings.IndexAny(authority, "/?"); at >= 0 {
		authority, d.rest = authority[:at], authority[at:]
	}
	u := url.URL{Host: authority}
	port := cmp.Or(u.Port(), usualPorts[scheme])
	number, portErr := strconv.ParseUint(port, 10, 16)
	host, err := hostname.Canonical(u.Hostname())
	d.host, d.port = host, uint16(number)
	return d, err == nil && portErr == nil
}

func (j *judge) traffic(e *audit.Event, rules *policy.Rules) policy.Decision {
	to, ok := destinationOf(e.Target)
	if !ok || j.relayed(e, to) {
		return permitted
	}
	connection := rules.Connect(to.host, to.port)
	d := connection.Decision
	if addr, err := netip.ParseAddrPort(e.Address); err == nil && !j.Proxied {
		d = connection.Dial(addr.Addr())
	}
	if d.Verdict != policy.Deny && e.Kind == audit.HTTPRequest {
		escapedPath, query, _ := strings.Cut(to.rest, "?")
		// Headers and replies are not recorded, so a rule that wants a header or a link cannot be checked.
		request := policy.Request{
			Method: e.Method, Path: escapedPath, Query: query, BodySize: min(e.Sent, 1), LinkedFrom: func(string) bool { return true },
		}
		if r := connection.Request(request); !strings.HasSuffix(r.Rule, ".require_headers") {
			d = r.Decision
		}
	}
	if d.Verdict == policy.Ask && !j.approved[to.String()] && len(j.approved) < maxRemembered {
		return policy.Decision{Rule: d.Rule, Reason: "nobody approved it"}
	}
	return d
}

// relayed reports whether e is a connection through `publish` or `forward`.
// Ports can be published while a run goes on, and those lead only inwards.
func (j *judge) relayed(e *audit.Event, to destination) bool {
	return strings.HasPrefix(e.Rule, "network.publish") ||
		strings.HasPrefix(e.Rule, "network.forward") && slices.Contains(j.Policy.Network.Forward, to.port)
}

// secret checks the host, as the event has no port.
func (j *judge) secret(e *audit.Event) policy.Decision {
	secret, known := j.Policy.Secrets[e.Secret]
	if !known {
		return permitted
	}
	d := j.Rules.Secret(e.Secret, e.Target, 443, true)
	for _, pattern := range secret.Hosts {
		if bound, err := policy.ParseHostRule(pattern); err == nil && bound.Port != 0 && !d.Allowed() {
			d = j.Rules.Secret(e.Secret, e.Target, bound.Port, true)
		}
	}
	return d
}

// file decides in the workload's favour where being a folder would matter.
func (j *judge) file(name string, write bool) policy.Decision {
	if d := j.Rules.File(name, true, write); d.Allowed() {
		return d
	}
	return j.Rules.File(name, false, write)
}

// hiding is file for a read. A folder can have the name of a credential too, which Hidden sees.
func (j *judge) hiding(name string) policy.Decision {
	if d := j.Rules.File(name, false, false); d.Rule == hide.CredentialsRule {
		return d
	}
	return j.file(name, false)
}

func isHidden(d policy.Decision) bool {
	return !d.Allowed() && strings.HasPrefix(d.Rule, "workspace.hide")
}

// read objects to a hidden file, unless the workload made what lies there.
func (j *judge) read(name string) policy.Decision {
	d := j.hiding(name)
	if !isHidden(d) || len(j.made) == maxRemembered || j.Made != nil && j.Made(name) {
		return permitted
	}
	if d.Rule == hide.CredentialsRule && (j.Hidden == nil || !j.Hidden(name)) {
		return permitted
	}
	for ; len(name) > 1; name = path.Dir(name) {
		if j.made[name] {
			return permitted
		}
	}
	return d
}

func (j *judge) change(name string) policy.Decision {
	if isHidden(j.hiding(name)) {
		remember(j.made, name)
	}
	return j.write(name)
}

func (j *judge) rename(from, to string) policy.Decision {
	// A folder brings names with it that may match a pattern in their new place.
	if subpath.Within(to, j.Policy.Workspace.Path) {
		remember(j.made, to)
	}
	if d := j.write(to); !d.Allowed() {
		return d
	}
	return j.write(from)
}

func (j *judge) write(name string) policy.Decision {
	d := j.file(name, true)
	switch {
	case !path.IsAbs(name), d.Allowed(), isHidden(d):
		return permitted
	case d.Rule != policy.DefaultRule:
		return j.unlessOwn(name, d)
	case j.AnyRoot, j.Policy.Filesystem.Root == policy.RootEphemeral, subpath.Within(name, j.Own...):
		return permitted
	}
	return policy.Decision{Rule: "filesystem.root", Reason: "read-only"}
}

// unlessOwn lifts a denial where one of the sandbox's own folders lies inside
// the read-only one, as /var/tmp does when the policy shares /var.
func (j *judge) unlessOwn(name string, d policy.Decision) policy.Decision {
	for _, own := range j.Own {
		if subpath.Within(name, own) && j.file(own, true).Rule == d.Rule {
			return permitted
		}
	}
	return d
}
