package presets

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/awshost"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	awsKeyVariable     = "AWS_ACCESS_KEY_ID"
	bedrockKeyVariable = "AWS_BEARER_TOKEN_BEDROCK"
	awsConfigFile      = "/etc/glassroom/aws-config"
	awsCredentialsFile = "/etc/glassroom/aws-credentials"
)

// awsAccount is what the caller's configuration says of their use of AWS. It has no credentials.
type awsAccount struct {
	*builder
	profile, region, domain string
	// endpointURL is the profile's, for every service.
	endpointURL string
}

func (b *builder) aws() (awsAccount, error) {
	a := awsAccount{builder: b, profile: b.setting("AWS_PROFILE"), domain: "amazonaws.com"}
	if own, _ := b.policy.Secrets[awsKeyVariable].AWSProfile(); own != "" {
		a.profile = own
	}
	config := map[string]string{}
	settings(config, b.read(cmp.Or(b.getenv("AWS_CONFIG_FILE"), filepath.Join(b.Home, ".aws", "config"))))
	value := func(key string) string { // without a comment after it
		text, _, _ := strings.Cut(config[awsSection(a.profile)+"."+key], " ")
		return text
	}
	a.region, a.endpointURL = cmp.Or(b.setting("AWS_REGION", "AWS_DEFAULT_REGION"), value("region"), "us-east-1"), value("endpoint_url")
	switch {
	case strings.ContainsAny(a.profile, "[]\r\n"):
		return a, fmt.Errorf("%.64q is not the name of an AWS profile", a.profile)
	case strings.Trim(a.region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "":
		return a, fmt.Errorf("%.64q is not an AWS region; export AWS_REGION, such as us-east-1", a.region)
	case strings.HasPrefix(a.region, "cn-"):
		a.domain += ".cn"
	case strings.HasPrefix(a.region, "eusc-"):
		a.domain = "amazonaws.eu"
	}
	b.setenv("AWS_REGION", a.region)
	b.setenv("AWS_DEFAULT_REGION", a.region)
	b.setenv("AWS_EC2_METADATA_DISABLED", "true")
	return a, nil
}

// service finds a service at the address in its variable, which the sandbox gets too, or else at AWS.
func (a awsAccount) service(label, variable string) (e endpoint, atAWS bool, err error) {
	address := cmp.Or(a.setting(variable, "AWS_ENDPOINT_URL"), a.endpointURL)
	e, err = a.cloudEndpoint(variable, address, "https://"+label+"."+a.region+"."+a.domain)
	return e, address == "", err
}

// signs has the gateway sign a service's requests to an endpoint. The presets share one secret.
func (a awsAccount) signs(service string, e endpoint) {
	from := policy.FromAWS
	if a.profile != a.getenv("AWS_PROFILE") { // else keys in the caller's variables come first, as they do for the aws command
		from += "#" + a.profile
	}
	a.secret(awsKeyVariable, policy.Secret{From: from})
	secret := a.policy.Secrets[awsKeyVariable]
	if _, isOurs := secret.AWSProfile(); !isOurs {
		return
	}
	if !slices.Contains(secret.Services, service) {
		secret.Services = append(secret.Services, service)
	}
	a.policy.Secrets[awsKeyVariable] = e.alsoBind(secret)
	a.profileFiles()
}

// profileFiles lets a program inside name the caller's profile, and keeps each from trying ~/.aws, which is refused.
func (a awsAccount) profileFiles() {
	inAWSFolder := func(name string) bool { return strings.Contains(name+"/", "/.aws/") }
	if fs := a.policy.Filesystem; slices.ContainsFunc(slices.Concat(fs.Read, fs.Write, slices.Collect(maps.Keys(fs.Files))), inAWSFolder) {
		return // the policy has its own
	}
	var config, credentials strings.Builder
	for _, profile := range slices.Compact([]string{"default", cmp.Or(a.profile, "default")}) {
		fmt.Fprintf(&config, "[%s]\nregion = %s\n", awsSection(profile), a.region)
		fmt.Fprintf(&credentials, "[%s]\naws_access_key_id = %s\naws_secret_access_key = unused\n",
			profile, policy.SecretRef(awsKeyVariable))
	}
	a.setenv("AWS_CONFIG_FILE", awsConfigFile)
	a.file(awsConfigFile, config.String())
	a.setenv("AWS_SHARED_CREDENTIALS_FILE", awsCredentialsFile)
	a.file(awsCredentialsFile, credentials.String())
}

func awsSection(profile string) string {
	if profile == "" || profile == "default" {
		return "default"
	}
	return "profile " + profile
}

// s3 opens the buckets that the policy names. If it names none, all can be read.
func s3(b *builder) error {
	a, err := b.aws()
	if err != nil {
		return err
	}
	e, atAWS, err := a.service("s3", "AWS_ENDPOINT_URL_S3")
	if err != nil {
		return err
	}
	own := b.policy.Network.Allow[:b.own]
	if !atAWS {
		a.signs("s3", e)
		if slices.ContainsFunc(own, func(rule policy.HostRule) bool { return rule.Target() == e.rule.Target() }) {
			b.allow(e.rule) // which may be private
		} else {
			b.downloads(e, e.url.EscapedPath())
		}
		return nil
	}
	b.setenv("AWS_S3_US_EAST_1_REGIONAL_ENDPOINT", "regional")
	// The gateway signs for S3's own hosts among these, so a bucket in any region needs only its allow rule.
	everywhere := e
	everywhere.rule.Host = "*." + a.domain
	a.signs("s3", everywhere)
	if slices.ContainsFunc(own, func(rule policy.HostRule) bool { h, _ := awshost.Parse(rule.Host); return h.Service == "s3" }) {
		b.sideHost(policy.HostRule{Host: e.rule.Host, Requests: requestsTo("GET", "", "/")}) // the list of buckets
		return nil
	}
	hosts := []string{e.rule.Host, "*." + e.rule.Host}
	if a.domain == "amazonaws.com" { // boto3 presigns for these
		hosts = append(hosts, "s3.amazonaws.com", "*.s3.amazonaws.com")
	}
	for _, host := range hosts {
		b.sideHost(policy.HostRule{Host: host, Requests: []policy.RequestRule{{Method: []string{"GET", "HEAD"}}}})
	}
	return nil
}

func bedrock(b *builder) error {
	a, err := b.aws()
	if err != nil {
		return err
	}
	runtime, _, err := a.service("bedrock-runtime", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
	if err != nil {
		return err
	}
	control, _, err := a.service("bedrock", "AWS_ENDPOINT_URL_BEDROCK")
	if err != nil {
		return err
	}
	// Claude Code has variables of its own for another address, and for its small model's region.
	models := []endpoint{runtime}
	if address := b.setting("ANTHROPIC_BEDROCK_BASE_URL"); address != "" {
		if models[0], err = b.cloudEndpoint("ANTHROPIC_BEDROCK_BASE_URL", address, ""); err != nil {
			return err
		}
	} else if region := b.setting("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"); awshost.IsRegion(region) {
		b.setenv("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", region)
		a.region = region
		small, _, _ := a.service("bedrock-runtime", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME") // as it was read above
		models = append(models, small)
	}
	for _, e := range models {
		e.rule.API = policy.Bedrock
		// A model's id may be an ARN, which has an escaped slash.
		b.narrow(e, []string{
			"/model/**/invoke", "/model/**/invoke-with-response-stream", "/model/**/converse", "/model/**/converse-stream",
			"/model/**/count-tokens", "/openai/v1/chat/completions",
		}, nil)
	}
	control.rule.API = policy.Bedrock // so that no other account's key is taken there either
	b.narrow(control, nil, []string{"/inference-profiles/**", "/foundation-models/**"})

	if b.getenv(bedrockKeyVariable) != "" {
		b.secret(bedrockKeyVariable, policy.Secret{From: "env:" + bedrockKeyVariable})
	}
	for _, e := range append(models, control) {
		if secret, hasKey := b.policy.Secrets[bedrockKeyVariable]; hasKey {
			b.policy.Secrets[bedrockKeyVariable] = e.alsoBind(secret)
		} else {
			a.signs("bedrock", e)
		}
	}
	return nil
}
