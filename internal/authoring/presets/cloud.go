package presets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// setting returns the first of the variables that the policy's env has, or else the caller.
func (b *builder) setting(names ...string) string {
	for _, name := range names {
		if value := b.policy.Env[name]; value != "" {
			return value
		}
	}
	return b.getenv(names...)
}

// variables lists the names that setting knows.
func (b *builder) variables() []string {
	names := slices.Collect(maps.Keys(b.policy.Env))
	for _, pair := range b.Env {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, name)
	}
	return names
}

// cloudEndpoint reads the address that the caller has given a service, and puts it in a variable inside. With none it takes the usual one.
func (b *builder) cloudEndpoint(variable, address, usual string) (endpoint, error) {
	e, err := b.endpoint(cmp.Or(address, usual))
	if err != nil {
		return e, fmt.Errorf("%s: %w", cmp.Or(variable, usual), err)
	}
	if address != "" {
		delete(b.policy.Env, variable)
		b.setenv(variable, b.address(e))
	}
	e.rule.Private = e.rule.Private && address != "" && b.policy.Network.Hosts[e.rule.Host] == ""
	return e, nil
}

// alsoBind returns a secret that may go to the endpoint too.
func (e endpoint) alsoBind(secret policy.Secret) policy.Secret {
	bound := e.bind(secret.From)
	if !slices.Contains(secret.Hosts, bound.Hosts[0]) {
		secret.Hosts = append(secret.Hosts, bound.Hosts[0])
	}
	secret.PlainHTTP = secret.PlainHTTP || bound.PlainHTTP
	return secret
}

// claudeCloudSettings is the part of the caller's settings for Claude Code that its own set-up for a cloud writes.
type claudeCloudSettings struct {
	Env    map[string]json.RawMessage
	Export string `json:"awsCredentialExport"`
}

// claudeOnCloud sets Claude Code up for Bedrock or Vertex, if the caller uses it so, and reports whether
// they do. shell has the caller's variables without those of the settings, as the broker has them.
func (b *builder) claudeOnCloud(shell []string) (bool, error) {
	var file claudeCloudSettings
	text := b.read(cmp.Or(b.getenv("CLAUDE_CONFIG_DIR"), filepath.Join(b.Home, ".claude")), "settings.json")
	_ = json.Unmarshal([]byte(text), &file) // Claude Code ignores such a file too
	before := b.Env
	defer func() { b.Env = before }()
	b.Env = slices.Clone(shell)
	for name, raw := range file.Env {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw) // a number, or true
		}
		b.Env = append(b.Env, name+"="+value)
	}
	isOn := func(name string) bool {
		return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(b.setting(name)))
	}
	variable, preset := "CLAUDE_CODE_USE_BEDROCK", bedrock
	if !isOn(variable) {
		if variable, preset = "CLAUDE_CODE_USE_VERTEX", vertex; !isOn(variable) {
			return false, nil
		}
	}
	b.setenv(variable, "1")
	// Models have other names there.
	for _, name := range b.variables() {
		isModel := strings.HasPrefix(name, "ANTHROPIC_") && strings.HasSuffix(name, "_MODEL")
		if isModel || name == "ANTHROPIC_BEDROCK_REGION_PREFIX" || name == "ANTHROPIC_BEDROCK_SERVICE_TIER" {
			b.setenv(name, b.getenv(name))
		}
	}
	b.file("/etc/claude-code/managed-settings.d/glassroom.json", `{"skipWebFetchPreflight": true}`+"\n")
	if err := preset(b); err != nil {
		return true, err
	}
	if file.Export != "" && b.policy.Secrets[awsKeyVariable].From == policy.FromAWS && b.getenv("AWS_PROFILE") == "" {
		return true, errors.New("the gateway does not run awsCredentialExport; " +
			"use an AWS profile with a credential_process, and export AWS_PROFILE")
	}
	return true, b.keepFromSettings(Caller{Env: shell})
}

// keepFromSettings hands the broker what it would look for in the caller's variables, if only Claude Code's settings have it.
func (b *builder) keepFromSettings(caller Caller) error {
	differs := func(name string) bool { return b.getenv(name) != caller.getenv(name) }
	if secret := b.policy.Secrets[awsKeyVariable]; secret.From == policy.FromAWS && differs("AWS_PROFILE") {
		secret.From += "#" + b.getenv("AWS_PROFILE")
		b.policy.Secrets[awsKeyVariable] = secret
	}
	if secret := b.policy.Secrets[bedrockKeyVariable]; secret.From == "env:"+bedrockKeyVariable && differs(bedrockKeyVariable) {
		secret.From, secret.Value = policy.FromValue, b.getenv(bedrockKeyVariable)
		b.policy.Secrets[bedrockKeyVariable] = secret
	}
	// It cannot be handed these, and would take another account's credentials.
	for name, secret := range map[string]string{awsKeyVariable: awsKeyVariable, "GOOGLE_APPLICATION_CREDENTIALS": googleTokenVariable} {
		if from := b.policy.Secrets[secret].From; differs(name) && (from == policy.FromAWS || from == policy.FromGoogle) {
			return fmt.Errorf("%s is in Claude Code's settings, where the gateway does not look for credentials; export it instead", name)
		}
	}
	return nil
}
