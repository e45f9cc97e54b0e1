// Package awshost reads the names of AWS's hosts. It is pure, and runs on the host.
package awshost

import (
	"slices"
	"strings"
)

// Host is what a name says of itself.
type Host struct {
	// Service is the name that its requests are signed under. For a machine or a load balancer that
	// a customer runs, it is the name of the service that houses it, such as compute or elb.
	Service string
	// Region is empty for a global host.
	Region string
}

// Parse reads a canonical name, and reports whether it is in one of AWS's domains. It reads from
// the right, since customers choose the labels on the left.
func Parse(name string) (h Host, isAWS bool) {
	for _, domain := range []string{".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws"} {
		rest, found := strings.CutSuffix(name, domain)
		if !found {
			continue
		}
		for i, label := range slices.Backward(strings.Split(strings.TrimSuffix(rest, ".vpce"), ".")) {
			switch {
			case h.Region == "" && IsRegion(label):
				h.Region = label
			case label == "dualstack" && i > 0:
			case strings.HasPrefix(label, "s3-") && IsRegion(label[3:]):
				return Host{"s3", label[3:]}, true
			case label == "s3-control": // signed as s3, but it hands out credentials
				return Host{label, h.Region}, true
			default:
				return Host{SigningName(strings.TrimSuffix(label, "-fips")), h.Region}, true
			}
		}
		return h, true
	}
	return h, false
}

// IsRegion reports whether text has the form of us-east-1 or us-gov-west-1.
func IsRegion(text string) bool {
	words := strings.Split(text, "-")
	last := len(words) - 1
	if last < 2 || last > 3 || len(words[0]) != 2 && words[0] != "eusc" || slices.Contains(words, "") {
		return false
	}
	return strings.Trim(words[last], "0123456789") == "" && strings.Trim(strings.Join(words[:last], ""), "abcdefghijklmnopqrstuvwxyz") == ""
}

// SigningName returns the name under which requests to a host's label are signed. Most are their own.
func SigningName(label string) string {
	for _, names := range otherLabels {
		if slices.Contains(names[1:], label) {
			return names[0]
		}
	}
	return label
}

// otherLabels has a signing name, and then the labels that differ from it, by the service models of AWS's SDKs.
var otherLabels = [][]string{
	{"s3", "s3-accelerate", "s3-accesspoint", "s3-external-1"},
	{"bedrock", "bedrock-runtime", "bedrock-agent", "bedrock-agent-runtime", "bedrock-data-automation", "bedrock-data-automation-runtime"},
	{"bedrock-agentcore", "bedrock-agentcore-control"},
	{"appconfig", "appconfigdata"},
	{"appstream", "appstream2"},
	{"awsssoportal", "sso"},
	{"cloudhsm", "cloudhsmv2"},
	{"dynamodb", "ddb"},
	{"events", "eventsv2"},
	{"forecast", "forecastquery"},
	{"iam", "iam-toolbox"},
	{"lex", "models-v2-lex", "runtime-v2-lex"},
	{"memorydb", "memory-db"},
	{"mobiletargeting", "pinpoint"},
	{"personalize", "personalize-events", "personalize-runtime"},
	{"ses", "email", "mail-manager"},
	{"sqs", "queue"},
	{"sso-oauth", "oidc"},
}
