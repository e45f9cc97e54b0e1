package policy

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/awshost"
)

// The sources of cloud credentials. FromAWS may be followed by #PROFILE.
const (
	FromAWS    = "login:aws"
	FromGoogle = "login:google"
)

// AWSProfile reports whether the secret signs AWS requests, and with which
// profile. An empty one is the caller's default.
func (s Secret) AWSProfile() (profile string, signs bool) {
	source, profile, _ := strings.Cut(s.From, "#")
	return profile, source == FromAWS
}

// awsIssuers are the services whose business is to hand out credentials. Of sts, the
// gateway signs the one call that does not.
var awsIssuers = []string{"iam", "awsssoportal", "sso-oauth", "signin", "cognito-identity", "eks-auth", "rolesanywhere", "s3express"}

// googleIssuers are the same, by the first label of their hosts. www and content serve many APIs, these among them.
var googleIssuers = []string{"iam", "iamcredentials", "sts", "oauth2", "accounts", "apikeys", "www", "content"}

func (s Secret) checkLogin(f *faults, key string) {
	profile, signs := s.AWSProfile()
	switch {
	case signs:
		f.require(profile != "" || s.From == FromAWS, key+".from", "name the profile after #, or leave the # out")
		f.require(len(s.Services) > 0, key, "services must list the AWS services to sign for, such as s3 or bedrock")
		for i, service := range s.Services {
			checkAWSService(f, indexed(key+".services", i), service)
		}
	case s.From == FromGoogle:
		for i, entry := range s.Hosts {
			checkGoogleHost(f, indexed(key+".hosts", i), entry)
		}
	default:
		f.require(s.From == "login:claude" || s.From == "login:codex", key+".from",
			"use login:claude, login:codex, login:aws[#PROFILE] or login:google")
	}
}

func checkAWSService(f *faults, key, service string) {
	switch signedAs := awshost.SigningName(service); {
	case service == "" || !only(service, lowerCase+digits+"-"):
		f.add(key, "%.64q is not the name of one AWS service, such as s3 or bedrock", service)
	case slices.Contains(awsIssuers, signedAs):
		f.add(key, "%s hands out real credentials, which would then be inside; use it on the host", service)
	case signedAs != service:
		f.add(key, "requests to %s are signed as %s; write that", service, signedAs)
	}
}

func checkGoogleHost(f *faults, key, entry string) {
	rule, _ := ParseHostRule(entry)
	label, _, _ := strings.Cut(rule.Host, ".")
	isGoogle := strings.HasSuffix(rule.Host, ".googleapis.com") || strings.HasSuffix(rule.Host, ".google.com")
	issues := slices.ContainsFunc(strings.Split(label, "-"), func(word string) bool { return slices.Contains(googleIssuers, word) })
	f.require(label != "*" || !isGoogle && rule.Host != "*.com", key,
		"%s covers the services that hand out real credentials; name each service's host", entry)
	f.require(!issues || !isGoogle, key, "%s hands out real credentials, which would then be inside; use it on the host", entry)
}
