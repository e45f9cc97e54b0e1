package presets

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

var (
	// aReference is a variable as one of the agents writes it: ${NAME}, ${NAME:-DEFAULT}, $NAME or {env:NAME}.
	aReference = lazily(`\$\{(\w+)(?::-([^}]*))?\}|\$([A-Z_][A-Z\d_]*)\b|\{env:(\w+)\}`)
	authScheme = lazily(`^(?i)(bearer|basic|token) +`)
	// aPair is an argument such as --key=VALUE, KEY=VALUE or "Header: VALUE".
	aPair = lazily(`^([\w.-]+)(=|: *)([^/].*|/[^/].*)$`)
)

// isReference reports whether a value only names a variable, which it does inside too.
func isReference(value string) bool {
	value = authScheme().ReplaceAllString(value, "")
	m := aReference().FindStringSubmatch(value)
	return m != nil && m[0] == value && m[2] == ""
}

// sandboxVariables have their own values inside.
var sandboxVariables = strings.Fields("HOME PATH PWD USER LOGNAME SHELL TMPDIR CLAUDE_PROJECT_DIR")

// expand puts the caller's values for the variables that the sandbox will not have.
func (s *setup) expand(text string) string {
	return aReference().ReplaceAllStringFunc(text, func(reference string) string {
		m := aReference().FindStringSubmatch(reference)
		name := cmp.Or(m[1], m[3], m[4])
		if slices.Contains(sandboxVariables, name) || s.userSets(name) {
			return reference
		}
		value := s.getenv(name)
		s.suspect(name, value)
		return cmp.Or(value, m[2], reference)
	})
}

// suspect notes a value that was kept out of the settings, unless it is plainly a word, a path or an address.
func (s *setup) suspect(name, value string) {
	const longestWord = 15
	if isCredential(name, value) || len(value) > longestWord && !isPath(value) && !strings.Contains(value, "://") {
		s.hidden = append(s.hidden, value)
	}
}

// userSets reports whether the policy itself, and not a preset, gives the sandbox a variable.
func (b *builder) userSets(name string) bool { return slices.Contains(b.ownVariables, name) }

// isSecret is isCredential that also knows the values which came from a variable or a file.
func (s *setup) isSecret(name, value string) bool {
	return !isReference(value) && (isCredential(name, value) ||
		slices.ContainsFunc(s.hidden, func(hidden string) bool { return strings.Contains(value, hidden) }))
}

// placeholder binds a value to an endpoint, and returns how the settings refer to its placeholder. Runs share a home,
// so the variable's name follows from its use and is the same in each.
func (s *setup) placeholder(e endpoint, use, value string) string {
	secret := e.bind(policy.FromValue)
	secret.Value = value
	sum := sha256.Sum256([]byte(secret.Hosts[0] + " " + use))
	name := fmt.Sprintf("%s_%X", s.secretPrefix(), sum[:4])
	s.secret(name, secret)
	return fmt.Sprintf(s.variable, name)
}

// mcpServer is one server's entry while it is made fit for the sandbox.
type mcpServer struct {
	*setup
	name string
	// use tells it from a server of the same name in another file or scope.
	use   string
	entry table
	// remote is where it is, or where the program that stands for it connects.
	remote *endpoint
	// unusable says why it stays out.
	unusable string
}

// mcpServers makes a table of MCP servers fit for the sandbox. It opens no host: a server acts with the user's rights.
func (s *setup) mcpServers(scope string, servers table) {
	for _, name := range sortedKeys(servers) {
		m := &mcpServer{setup: s, name: name, use: scope + " " + name, entry: tableAt(servers, name)}
		if m.entry == nil {
			delete(servers, name)
			continue
		}
		secrets, notes := maps.Clone(s.policy.Secrets), len(s.notes)
		m.convert()
		if isOff := m.entry["enabled"] == false || m.entry["disabled"] == true; isOff || m.unusable != "" {
			s.policy.Secrets, s.notes = secrets, s.notes[:notes]
			if delete(servers, name); !isOff {
				s.note("MCP server %s stays out: %s", name, m.unusable)
			}
		}
	}
}

func (m *mcpServer) convert() {
	rest := maps.Clone(m.entry)
	for _, key := range []string{"url", "httpUrl", "serverUrl"} {
		if address := textAt(m.entry, key); address != "" {
			m.entry[key] = m.address(m.expand(address))
		}
		delete(rest, key)
	}
	for _, key := range []string{"command", "args"} {
		if words, isList := m.entry[key].([]any); isList {
			m.arguments(words)
		} else if word := textAt(m.entry, key); word != "" {
			m.bringScripts(m.expand(word))
			m.entry[key] = m.value("", m.expand(word), nil)
		}
		delete(rest, key)
	}
	for _, key := range []string{"headers", "http_headers", "env", "environment"} {
		pairs, expanded := tableAt(m.entry, key), map[string]string{}
		for name := range pairs {
			expanded[name] = m.expand(textAt(pairs, name))
		}
		for _, name := range sortedKeys(pairs) {
			if _, isText := pairs[name].(string); isText && strings.HasSuffix(key, "headers") {
				pairs[name] = m.value(name, expanded[name], m.remote)
			} else if isText {
				pairs[name] = m.variableValue(name, expanded)
			}
		}
		delete(rest, key)
	}
	if rest["headersHelper"] != nil || rest["http_headers_helper"] != nil {
		m.unusable = "a program of the host makes its headers"
	}
	for key := range rest {
		delete(m.entry, key)
	}
	m.clean("MCP server "+m.name, rest)
	maps.Copy(m.entry, rest)
}

// address returns a server's URL with placeholders, and notes if the policy does not let it be reached.
func (m *mcpServer) address(address string) string {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		if !isReference(address) {
			m.unusable = "its address is not an http:// or https:// URL"
		}
		return address
	}
	if looksRandom(u.EscapedPath()+" "+u.Fragment) || m.isSecret("", u.Path) {
		m.unusable = "its address seems to have a token in the path, where a placeholder does not work"
		return ""
	}
	e, reachable, err := m.serverAt(u)
	if err != nil {
		m.unusable = err.Error()
		return ""
	}
	if m.remote = &e; !reachable {
		m.note("MCP server %s needs --allow %s", m.name, e.rule.Target())
	}
	query := strings.Split(u.RawQuery, "&")
	for i, pair := range query {
		name, value, _ := strings.Cut(pair, "=")
		if plain, err := url.QueryUnescape(value); err == nil && m.isSecret(name, plain) {
			query[i] = name + "=" + m.value(name, plain, &e)
		} else if m.isSecret("", pair) {
			query[i] = leftOut
		}
	}
	bare := e.url
	bare.RawQuery, bare.Fragment = strings.Join(query, "&"), ""
	login := ""
	if password, has := u.User.Password(); has {
		login = url.User(u.User.Username()).String() + ":" + m.value("password", password, &e) + "@"
	} else if u.User != nil {
		login = m.value("token", u.User.Username(), &e) + "@"
	}
	return strings.Replace(bare.String(), "://", "://"+login, 1)
}

// serverAt is builder.endpoint for a host that the preset does not allow. One on the host's loopback gets a name inside only
// if the user has allowed that name and port, since a name alone could open the loopback.
func (s *setup) serverAt(u *url.URL) (e endpoint, reachable bool, err error) {
	trial := builder{policy: &policy.Policy{}}
	if e, err = trial.endpoint(u.String()); err != nil {
		return e, false, err
	}
	bound, _ := policy.ParseHostRule(e.bind("").Hosts[0])
	network := &s.policy.Network
	if e.moved && slices.Contains(network.Forward, bound.Port) {
		e.url.Host, e.unbound = u.Host, true
		return e, true, nil
	}
	for _, rule := range network.Allow[:s.own] {
		if rule.Host == bound.Host && rule.Port == bound.Port && e.moved {
			e, err = s.endpoint(u.String())
			return e, true, err
		}
	}
	if e.moved {
		return e, false, fmt.Errorf("it is on this host's loopback; add --allow %s", bound.Target())
	}
	// Whatever is wrong with the policy is reported when it is checked.
	rules := policy.Default(policy.Standard)
	rules.Network = *network
	if compiled, err := rules.Compile(); err == nil {
		connection := compiled.Connect(bound.Host, bound.Port)
		e.unbound, reachable = connection.NeverInspect, connection.Verdict != policy.Deny
	}
	return e, reachable, nil
}

// value returns what stands for a value inside. A credential is bound to the endpoint, if there is one.
func (m *mcpServer) value(name, value string, to *endpoint) string {
	if !m.isSecret(name, value) {
		return m.moved(value)
	}
	scheme := authScheme().FindString(value)
	token := value[len(scheme):]
	m.known = append(m.known, token)
	if to != nil && !to.unbound && len(token) >= 4 && !aReference().MatchString(token) {
		return scheme + m.placeholder(*to, m.use+" "+name, token)
	}
	m.note("MCP server %s runs without its %s, since no host is known to take a placeholder for it", m.name, cmp.Or(name, "token"))
	if masked := maskText(value, true); strings.ContainsAny(token, " :") && masked != value && !looksRandom(masked) {
		return masked // a command line or a database's address, of which the rest is still of use
	}
	return scheme + leftOut
}

// tokenHosts are the only hosts that take tokens which start so.
var tokenHosts = map[string]string{
	"ghp_": "api.github.com", "gho_": "api.github.com", "github_pat_": "api.github.com", "xoxb-": "slack.com", "xoxp-": "slack.com",
}

// variableValue is value for one of a program's variables. Its host is that of a variable with the same first word,
// as with JIRA_URL and JIRA_TOKEN, or else that of its kind of token. A wrong guess would be sent the token.
func (m *mcpServer) variableValue(name string, all map[string]string) string {
	value := all[name]
	if m.userSets(name) && m.isSecret(name, value) {
		m.known = append(m.known, value)
		if _, isSecret := m.policy.Secrets[name]; !isSecret && m.variable == secretVariable {
			return m.policy.Env[name]
		}
		return fmt.Sprintf(m.variable, name)
	}
	var addresses []string
	product, _, _ := strings.Cut(name, "_")
	for other, address := range all {
		if strings.HasPrefix(other, product+"_") && other != name && addressName().MatchString(other) {
			addresses = append(addresses, address)
		}
	}
	for prefix, host := range tokenHosts {
		if len(addresses) == 0 && strings.HasPrefix(value, prefix) {
			addresses = append(addresses, "https://"+host)
		}
	}
	if len(addresses) == 1 && m.isSecret(name, value) && !strings.Contains(value, "://") {
		if u, err := url.Parse(addresses[0]); err == nil && u.Scheme == "https" {
			if e, reachable, err := m.serverAt(u); err == nil {
				if !reachable {
					m.note("MCP server %s needs --allow %s", m.name, e.rule.Target())
				}
				return m.value(name, value, &e)
			}
		}
	}
	return m.value(name, value, nil)
}

var addressName = lazily(`_(URL|URI|HOST|ENDPOINT)$`)

// arguments takes the credentials out of a program's arguments. A bridge such as mcp-remote sends its headers to the URL that it is given.
func (m *mcpServer) arguments(words []any) {
	isBridge, flag := false, ""
	for i := range words {
		word, isText := words[i].(string)
		if !isText {
			continue
		}
		if flag == "--header" {
			word = m.takeVariables(word)
		}
		word = m.expand(word)
		m.bringScripts(word)
		var to *endpoint
		if flag == "--header" {
			to = m.remote
		}
		switch pair := aPair().FindStringSubmatch(word); {
		case isBridge && m.remote == nil && strings.HasPrefix(word, "http"):
			words[i] = m.address(word)
		case pair != nil && !namesCredential(flag) && !looksRandom(pair[1]) && !strings.Contains(pair[3], " -"):
			words[i] = pair[1] + pair[2] + m.value(pair[1], pair[3], to)
		case strings.HasPrefix(word, "--"):
			words[i] = m.value("", word, nil)
		default:
			words[i] = m.value(flag, word, nil)
		}
		isBridge, flag = isBridge || strings.HasPrefix(word, "mcp-remote"), ""
		if strings.HasPrefix(word, "-") && !strings.ContainsAny(word, "= ") && !looksRandom(word) {
			flag = word
		}
	}
}

// takeVariables moves the values of a bridge's own variables into the header that names them.
func (m *mcpServer) takeVariables(header string) string {
	for _, pairs := range []table{tableAt(m.entry, "env"), tableAt(m.entry, "environment")} {
		for _, name := range sortedKeys(pairs) {
			if reference := "${" + name + "}"; strings.Contains(header, reference) {
				m.suspect(name, textAt(pairs, name))
				header = strings.ReplaceAll(header, reference, textAt(pairs, name))
				delete(pairs, name)
			}
		}
	}
	return header
}

// secretVariable is setup.variable for settings that are made for each run, where the placeholder itself can stand.
var secretVariable = policy.SecretRef("%s")
